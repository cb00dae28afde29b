#include "cuda/launch.h"

#include "base/cache.h"

namespace unspool::cuda {

void allow_shared_memory(const void* kernel) {
  static Cache<bool> allowed(256);
  const Device device = gpu::current();
  allowed.get(key_of(reinterpret_cast<Index>(kernel), device.index), [&] {
    gpu::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    narrow(gpu::properties(device).shared_bytes)),
               "reserving shared memory");
    return std::make_shared<bool>();
  });
}

void launch_early(const void* kernel, unsigned blocks, int threads, int shared_bytes,
                  void** arguments, Stream stream) {
  if (shared_bytes > 0) allow_shared_memory(kernel);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  // Before CUDA 12.3 a graph cannot hold such a launch.
  const bool can = gpu::compiled_architecture(gpu::current()) >= 90 && !gpu::is_capturing(stream);
  const cudaLaunchConfig_t config{
      dim3(blocks),    dim3(threads), static_cast<std::size_t>(shared_bytes),
      stream.handle(), &early,        can};
  gpu::check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

}  // namespace unspool::cuda
