// Launches kernels whose blocks wait for each other.
#pragma once

#include "cuda/chip.h"
#include "cuda/launch.h"

namespace unspool::cuda {

/// Older toolkits lack the asynchronous store to another block.
constexpr bool toolkit_has_clusters = CUDART_VERSION >= 12010;

/// Lets a kernel have all shared memory, and clusters of any size.
void prepare_kernel(const void* kernel, Exchange exchange, Device device);

/// The hardware starts a cluster whole, and the driver a cooperative launch, whatever other streams
/// are running.
class GroupLaunch {
 public:
  /// A group's `blocks` are neighbours along the grid's first axis.
  GroupLaunch(Exchange exchange, int blocks, dim3 grid, int threads, int shared_bytes,
              Stream stream);
  GroupLaunch(const GroupLaunch&) = delete;
  GroupLaunch& operator=(const GroupLaunch&) = delete;

  void run(const void* kernel, void* argument) const;

  /// Zero if this GPU has no clusters of that size.
  int resident_clusters(const void* kernel) const;

 private:
  cudaLaunchAttribute attribute_{};
  cudaLaunchConfig_t config_{};
};

void fill_bytes(void* memory, int value, Index bytes, Stream stream);

}  // namespace unspool::cuda
