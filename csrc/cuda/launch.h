// Launching kernels that need more than the usual.
#pragma once

#include "gpu/runtime.h"

namespace unspool::cuda {

/// Lets a kernel have all the shared memory of the current GPU.
void allow_shared_memory(const void* kernel);

/// From sm_90 on, the blocks may start before the stream's last kernel has quite ended, which hides
/// a part of the launch. They must call `await_last_kernel` before they touch memory.
void launch_early(const void* kernel, unsigned blocks, int threads, int shared_bytes,
                  void** arguments, Stream stream);

inline int narrow(Index size) { return static_cast<int>(size); }

}  // namespace unspool::cuda
