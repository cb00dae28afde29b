// Copies to shared memory that run while the thread goes on. They need sm_80.
#pragma once

#include "cuda/mma.cuh"

namespace unspool::cuda {

/// Starts to copy 16 bytes, or to write zeros in their place.
__device__ inline void copy_later([[maybe_unused]] unsigned to, [[maybe_unused]] const void* from,
                                  [[maybe_unused]] bool exists) {
  UNSPOOL_SM80("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? 16 : 0) : "memory");
}

/// Closes the group of this thread's copies so far.
__device__ inline void group_copies() { UNSPOOL_SM80("cp.async.commit_group;" :: : "memory"); }

/// The tensor cores and the copy engine will see what this thread has written to shared memory.
__device__ inline void show_writes() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// This thread waits for its copies. The latest group may be left `running`.
template <int running = 0>
__device__ void await_own_copies() {
  group_copies();
  UNSPOOL_SM80("cp.async.wait_group %0;" ::"n"(running) : "memory");
}

/// All threads of the block do so, and the tensor cores may then read what was copied.
template <int running = 0>
__device__ void await_copies() {
  await_own_copies<running>();
  show_writes();
  __syncthreads();
}

}  // namespace unspool::cuda
