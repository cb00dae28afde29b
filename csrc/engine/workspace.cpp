#include "engine/workspace.h"

#include <cstdlib>
#include <cstring>

#include "base/text.h"
#include "gpu/device.h"

namespace unspool {
namespace {

std::shared_ptr<void> allocate_on_heap(Index bytes) {
  void* memory = std::aligned_alloc(64, static_cast<std::size_t>(round_up(bytes, 64)));
  return memory ? std::shared_ptr<void>(memory, std::free) : nullptr;
}

void assign_on_host(const Tensor& target, const ConstTensor& source) {
  const Index width = width_of(target.dtype);
  const bool dense = target.strides[3] == 1 && (!source || source.strides[3] == 1);
  const Index run = dense ? target.shape[3] : 1;
  const auto run_bytes = static_cast<std::size_t>(run * width);
  for (Index a = 0; a < target.shape[0]; ++a) {
    for (Index b = 0; b < target.shape[1]; ++b) {
      for (Index c = 0; c < target.shape[2]; ++c) {
        for (Index d = 0; d < target.shape[3]; d += run) {
          const auto at = [&](const auto& t) {
            const Dims& s = t.strides;
            return advance(t.data, (a * s[0] + b * s[1] + c * s[2] + d * s[3]) * width);
          };
          source ? std::memcpy(at(target), at(source), run_bytes)
                 : std::memset(at(target), 0, run_bytes);
        }
      }
    }
  }
}

}  // namespace

std::shared_ptr<void> Workspace::keep(Index bytes) const {
  if (bytes == 0) return nullptr;
  auto memory = context_.allocator  ? context_.allocator(static_cast<std::size_t>(bytes))
                : device_.is_cuda() ? gpu::allocate(bytes, stream())
                                    : allocate_on_heap(bytes);
  if (!memory) throw OutOfMemory(text("could not allocate ", bytes, " bytes on ", device_));
  if (!is_aligned(memory.get(), 16)) {
    throw InvalidArgument("the allocator returned memory that is not aligned to 16 bytes");
  }
  return memory;
}

std::shared_ptr<void> Workspace::tape(Index bytes) const {
  if (!tape_ || !tape_->plain) return keep(bytes);
  if (bytes > static_cast<Index>(tape_->size)) {
    throw Error(text("an engine needs ", bytes, " bytes of tape, which is more than it had said"));
  }
  return tape_->memory;
}

const std::int32_t* Workspace::upload(const std::vector<std::int32_t>& values) {
  auto* copy = take<std::int32_t>(static_cast<Index>(values.size()));
  gpu::upload(copy, values, stream());
  return copy;
}

Tensor Workspace::clone(const ConstTensor& source) {
  const Tensor copy = tensor(source.dtype, source.shape);
  assign(copy, source, stream());
  return copy;
}

void assign(const Tensor& target, const ConstTensor& source, Stream stream) {
  if (!target || count(target.shape) == 0) return;
  const ConstTensor full_source = source ? with_full_rank(source) : source;
  if (target.device.is_cuda()) {
    gpu::assign(with_full_rank(target), full_source, stream);
  } else {
    assign_on_host(with_full_rank(target), full_source);
  }
}

}  // namespace unspool
