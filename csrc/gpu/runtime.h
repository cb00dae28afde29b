// The CUDA runtime, for the GPU engines.
#pragma once

#include <cuda_runtime_api.h>

#include "gpu/device.h"

namespace unspool::gpu {

/// Throws `Error` or `OutOfMemory`, naming `what`, unless the status is success.
void check(cudaError_t status, const char* what);

inline void check_launch(const char* kernel) { check(cudaGetLastError(), kernel); }

struct Properties {
  std::string name;
  /// Compute capability, as in sm_90.
  int architecture;
  /// The most shared memory that a block can ask for.
  Index shared_bytes;
  /// Of the L2 cache.
  Index cache_bytes;
  int multiprocessors;
  /// Whether it has cooperative launches.
  bool cooperative;
};

const Properties& properties(Device device);

/// Why this build's kernels cannot run on a GPU.
Refusal unusable(Device device);

/// The architecture that the kernels which run on a GPU were compiled for. It is below the GPU's
/// own where the driver compiles older PTX, and 0 where the build holds nothing that fits.
int compiled_architecture(Device device);

/// The same for the current GPU, without the cache.
int probe_architecture();

}  // namespace unspool::gpu
