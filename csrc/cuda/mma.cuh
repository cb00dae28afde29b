// The tensor cores' instructions. Lane 4g + t of a warp holds [0] and [1] of a 16 x 8 result at
// row g and columns 2t and 2t + 1, and [2] and [3] at row g + 8.
#pragma once

#include "cuda/arithmetic.h"

// Below sm_80 the kernels that use them are compiled hollow, and never launched.
#if __CUDA_ARCH__ >= 800
#define UNSPOOL_SM80(...) asm volatile(__VA_ARGS__)
#else
#define UNSPOOL_SM80(...) __trap()
#endif

#define UNSPOOL_MMA(shape, type)                                                                \
  UNSPOOL_SM80(                                                                                 \
      "mma.sync.aligned." shape ".row.col.f32." type "." type                                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]),      \
      "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), \
      "r"(b1))

namespace unspool::cuda {

#ifdef __CUDA_ARCH__
constexpr int own_architecture = __CUDA_ARCH__ / 10;
#else
constexpr int own_architecture = 0;
#endif

constexpr unsigned whole_warp = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % 32; }

/// c += a b over a depth of eight 32-bit words. `a` has words t of rows g and g + 8, and then
/// words t + 4 of them; `b0` and `b1` are words t and t + 4 of column g.
template <Arithmetic arithmetic>
__device__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (arithmetic == Arithmetic::tf32) {
    UNSPOOL_MMA("m16n8k8", "tf32");
  } else if constexpr (arithmetic == Arithmetic::float16) {
    UNSPOOL_MMA("m16n8k16", "f16");
  } else {
    UNSPOOL_MMA("m16n8k16", "bf16");
  }
}

/// A 16 x 16 block of 16-bit numbers from shared memory, as four 8 x 8 ones: upper left, lower
/// left, upper right, lower right. Lane i gives the address of row i % 16, in half i / 16.
template <bool transposed>
__device__ void load_block(unsigned (&r)[4], [[maybe_unused]] unsigned address) {
  if constexpr (transposed) {
    UNSPOOL_SM80(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]),
        "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
  } else {
    UNSPOOL_SM80("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]),
                 "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
  }
}

/// The tensor cores would truncate.
__device__ inline unsigned round_to_tf32(float x) {
  unsigned rounded = 0;
  UNSPOOL_SM80("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

__device__ inline float as_tf32(float x) { return __uint_as_float(round_to_tf32(x)); }

constexpr float log2_e = 1.44269504f;

/// These two are one instruction each, right to within two units in the last place.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace unspool::cuda
