// The GPU services of a build without CUDA. `DeviceGuard` refuses before the rest is reached.
#include "gpu/device.h"

namespace unspool::gpu {

Refusal unavailable() { return "this build of unspool has no CUDA"; }
std::optional<std::string> toolkit() { return {}; }
std::vector<std::string> names() { return {}; }
Device current() { return Device::cuda(); }

DeviceGuard::DeviceGuard(std::string_view op, Device device) {
  if (device.is_cuda()) {
    throw Unsupported(text(op, ": the data is on ", device, ", but ", *unavailable()));
  }
}
DeviceGuard::~DeviceGuard() = default;

std::shared_ptr<void> allocate(Index, Stream) { throw Unsupported(*unavailable()); }
void assign(const Tensor&, const ConstTensor&, Stream) { throw Unsupported(*unavailable()); }
void upload(std::int32_t*, const std::vector<std::int32_t>&, Stream) {
  throw Unsupported(*unavailable());
}
void download(void*, const ConstTensor&, Stream) { throw Unsupported(*unavailable()); }
void synchronize(Stream) { throw Unsupported(*unavailable()); }
std::unique_ptr<Stopwatch> Stopwatch::start(Stream) { throw Unsupported(*unavailable()); }
bool is_capturing(Stream) { return false; }
bool is_pinned(const void*) { return false; }

}  // namespace unspool::gpu
