// The instructions by which blocks pass packets to each other.
#pragma once

#include "cuda/mma.cuh"

// Below sm_90 the kernels that use clusters are compiled hollow, and never launched.
#if __CUDA_ARCH__ >= 900
#define UNSPOOL_SM90(...) asm volatile(__VA_ARGS__)
#else
#define UNSPOOL_SM90(...) __trap()
#endif

// For a kernel's argument that it indexes, which would otherwise be copied to each thread's memory.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define UNSPOOL_IN_PLACE
#else
#define UNSPOOL_IN_PLACE __grid_constant__
#endif

namespace unspool::cuda {

__device__ inline uint4* shared_packets() {
  extern __shared__ __align__(1024) uint4 packets[];
  return packets;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Each word is read whole, from the cache that all blocks share.
__device__ inline uint4 load_published(const uint4* from) {
  uint4 p;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(p.x), "=r"(p.y), "=r"(p.z), "=r"(p.w)
               : "l"(from)
               : "memory");
  return p;
}

__device__ inline void publish(uint4* to, uint4 p) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(p.x), "r"(p.y),
               "r"(p.z), "r"(p.w)
               : "memory");
}

/// The same for one element.
template <class Bits>
__device__ Bits load_published(const Bits* from) {
  return *static_cast<const volatile Bits*>(from);
}

template <class Bits>
__device__ void publish(Bits* to, Bits bits) {
  *static_cast<volatile Bits*>(to) = bits;
}

__device__ inline void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// Has a value computed by here. The compiler would put it off until after the next wait.
__device__ inline void settle(float& value) { asm volatile("" : "+f"(value)); }
__device__ inline void settle(int& value) { asm volatile("" : "+r"(value)); }
__device__ inline void settle(unsigned& value) { asm volatile("" : "+r"(value)); }

/// `__syncthreads` for warps that come to it from different places.
__device__ inline void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

/// The same for so many threads, on one of the block's 16 barriers.
__device__ inline void meet(int barrier, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Whoever sees the count also sees what this block wrote before its last barrier.
__device__ inline void count_arrival([[maybe_unused]] unsigned* counter) {
  UNSPOOL_SM80("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

__device__ inline unsigned arrivals([[maybe_unused]] const unsigned* counter) {
  unsigned count = 0;
  UNSPOOL_SM80("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

/// For a kernel of `launch_early`.
__device__ inline void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets such a kernel that follows take up its places while this one runs.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void sync_cluster() {
  UNSPOOL_SM90("barrier.cluster.arrive;\n barrier.cluster.wait;" :: : "memory");
}

/// A barrier in shared memory, whose phase ends when it has been told how many bytes to expect and
/// they have come.
__device__ inline void open_barrier([[maybe_unused]] unsigned barrier) {
  UNSPOOL_SM90(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n fence.mbarrier_init.release.cluster;" ::"r"(
          barrier) : "memory");
}

__device__ inline void expect_bytes([[maybe_unused]] unsigned barrier, [[maybe_unused]] int bytes) {
  UNSPOOL_SM90("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
               "r"(bytes) : "memory");
}

__device__ inline bool has_passed([[maybe_unused]] unsigned barrier, [[maybe_unused]] int parity) {
  unsigned passed = 0;
  UNSPOOL_SM90(
      "{ .reg .pred p;\n mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
      "selp.u32 %0, 1, 0, p; }" : "=r"(passed) : "r"(barrier),
      "r"(parity) : "memory");
  return passed;
}

/// Writes to the shared memory of a block of the cluster, and counts it on that block's barrier.
__device__ inline void send_packet([[maybe_unused]] int block, [[maybe_unused]] unsigned address,
                                   [[maybe_unused]] unsigned barrier, [[maybe_unused]] uint4 p) {
  UNSPOOL_SM90(
      "{ .reg .u32 a, b;\n mapa.shared::cluster.u32 a, %1, %0;\n"
      "mapa.shared::cluster.u32 b, %2, %0;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [a], {%3, %4, %5, %6}, "
      "[b]; }" ::"r"(block),
      "r"(address), "r"(barrier), "r"(p.x), "r"(p.y), "r"(p.z), "r"(p.w) : "memory");
}

}  // namespace unspool::cuda
