// The packed layout of weights: every layer's matrices, then every layer's biases. It is the
// layout that cuDNN uses, which the cudnn engine confirms before it reads a buffer in place.
#include "core/checker.h"
#include "engine/recurrent.h"
#include "gpu/device.h"

namespace unspool {
namespace {

template <class Visit>
void in_packed_order(const std::vector<LayerWeights>& weights, Visit visit) {
  for (const auto& [first, end] : {std::pair(0, matrix_count), {matrix_count, member_count}}) {
    for (std::size_t slot = 0; slot < weights.size(); ++slot) {
      for (int which = first; which < end; ++which) {
        if (const ConstTensor& weight = member(weights[slot], which)) visit(weight, slot, which);
      }
    }
  }
}

Checker check_alike(const std::vector<LayerWeights>& weights) {
  if (weights.empty()) throw InvalidArgument("pack: there are no weights");
  Checker check("pack", "weight_ih_l0", weights.front().weight_ih);
  in_packed_order(weights, [&](const ConstTensor& weight, std::size_t, int which) {
    check.input(member_names[which], weight, which < matrix_count ? 2 : 1);
  });
  return check;
}

}  // namespace

std::int64_t packed_size(const std::vector<LayerWeights>& weights) {
  const Checker check = check_alike(weights);
  Index size = 0;
  in_packed_order(weights, [&](const ConstTensor& weight, std::size_t, int) {
    size += count(weight.shape);
    check.product("the size of the weights", {size});
  });
  return size;
}

std::vector<LayerTensors> packed_views(const std::vector<LayerWeights>& weights,
                                       const Tensor& buffer) {
  check_alike(weights).output("the buffer", buffer, {packed_size(weights)});
  std::vector<LayerTensors> views(weights.size());
  void* next = buffer.data;
  in_packed_order(weights, [&](const ConstTensor& weight, std::size_t slot, int which) {
    member(views[slot], which) = Tensor(next, buffer.dtype, buffer.device, weight.shape);
    next = advance(next, bytes_of(weight));
  });
  return views;
}

std::vector<LayerWeights> pack(const std::vector<LayerWeights>& weights, const Tensor& buffer,
                               Stream stream) {
  const std::vector<LayerTensors> views = packed_views(weights, buffer);
  const gpu::DeviceGuard guard("pack", buffer.device);
  std::vector<LayerWeights> packed(weights.size());
  in_packed_order(weights, [&](const ConstTensor& weight, std::size_t slot, int which) {
    assign(member(views[slot], which), weight, stream);
    member(packed[slot], which) = member(views[slot], which);
  });
  return packed;
}

}  // namespace unspool
