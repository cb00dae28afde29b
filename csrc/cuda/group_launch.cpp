#include "cuda/group_launch.h"

#include "base/cache.h"
#include "unspool/error.h"

namespace unspool::cuda {

void prepare_kernel(const void* kernel, Exchange exchange, Device device) {
  allow_shared_memory(kernel);
  if (exchange != Exchange::cluster) return;
  static Cache<bool> prepared(256);
  prepared.get(key_of(reinterpret_cast<Index>(kernel), device.index), [&] {
    gpu::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
               "allowing large clusters");
    return std::make_shared<bool>();
  });
}

GroupLaunch::GroupLaunch(Exchange exchange, int blocks, dim3 grid, int threads, int shared_bytes,
                         Stream stream) {
  if (exchange == Exchange::cluster) {
    attribute_.id = cudaLaunchAttributeClusterDimension;
    attribute_.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  } else {
    attribute_.id = cudaLaunchAttributeCooperative;
    attribute_.val.cooperative = exchange == Exchange::grid;
  }
  config_ = {
      grid, dim3(threads), static_cast<std::size_t>(shared_bytes), stream.handle(), &attribute_, 1};
}

void GroupLaunch::run(const void* kernel, void* argument) const {
  const cudaError_t status = cudaLaunchKernelExC(&config_, kernel, &argument);
  if (status == cudaErrorCooperativeLaunchTooLarge || status == cudaErrorInvalidClusterSize) {
    cudaGetLastError();
    throw Unsupported("the blocks cannot all be resident in this process's share of the GPU");
  }
  gpu::check(status, "the recurrent time loop");
}

int GroupLaunch::resident_clusters(const void* kernel) const {
  int count = 0;
  if (cudaOccupancyMaxActiveClusters(&count, kernel, &config_) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

void fill_bytes(void* memory, int value, Index bytes, Stream stream) {
  if (bytes == 0) return;
  gpu::check(cudaMemsetAsync(memory, value, static_cast<std::size_t>(bytes), stream.handle()),
             "filling scratch memory");
}

}  // namespace unspool::cuda
