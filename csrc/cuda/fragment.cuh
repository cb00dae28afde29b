// A tile of sums in registers.
//
// Four warps hold 64 rows of a result. Warp w has rows 16w to 16w + 15, in the register layout of
// mma.cuh, once for each 8 columns. So a lane has a part of two rows.
#pragma once

#include "cuda/operands.cuh"
#include "cuda/signals.cuh"

namespace unspool::cuda {

template <int columns>
struct Fragment {
  static constexpr int count = columns / 2;

  /// Calls `run(value, half, column)`, with the column counted from this lane's first.
  template <class Run>
  __device__ __forceinline__ void each(Run run) {
#pragma unroll
    for (int e = 0; e < count; ++e) run(at[e / 4][e % 4], e % 4 / 2, e / 4 * 8 + e % 2);
  }

  float at[columns / 8][4] = {};
};

__device__ inline int warp_row() { return threadIdx.x / 32 % 4 * 16; }
/// The row and column, within its tile, of a fragment's `at[n][i]`.
__device__ inline int row_of(int i) { return warp_row() + lane() / 4 + i / 2 * 8; }
__device__ inline int column_of(int n, int i) { return n * 8 + lane() % 4 * 2 + i % 2; }

/// Combines a value over the four lanes that share a row.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(whole_warp, value, 1));
  return combine(value, __shfl_xor_sync(whole_warp, value, 2));
}

__device__ inline float row_sum(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

template <Arithmetic arithmetic>
__device__ unsigned pair_of(float low, float high) {
  if constexpr (arithmetic == Arithmetic::float16) {
    const __half2 both = __floats2half2_rn(low, high);
    return *reinterpret_cast<const unsigned*>(&both);
  } else {
    const __nv_bfloat162 both = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<const unsigned*>(&both);
  }
}

/// A fragment in 16 bits, as the left factor of a product.
template <Arithmetic arithmetic, int depth>
struct Rounded {
  __device__ __forceinline__ void operator=(const Fragment<depth>& p) {
#pragma unroll
    for (int e = 0; e < depth / 4; ++e) {
      settle(at[e / 4][e % 4] =
                 pair_of<arithmetic>(p.at[e / 2][e % 2 * 2], p.at[e / 2][e % 2 * 2 + 1]));
    }
  }

  unsigned at[depth / 16][4];
};

}  // namespace unspool::cuda
