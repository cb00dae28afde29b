// The recurrent weights in registers, and their product with an operand in shared memory.
#pragma once

#include "cuda/operands.cuh"
#include "cuda/signals.cuh"
#include "cuda/sweep_plan.h"

namespace unspool::cuda {

/// The share of a warp that multiplies.
__device__ inline int band_of(const SweepPlan& plan) { return threadIdx.x / 32 % plan.bands; }
__device__ inline int slice_of(const SweepPlan& plan) { return threadIdx.x / 32 / plan.bands; }

/// A warp's weights on their way to its registers, so that one short loop serves every shape.
///
/// A lane takes 16 bytes in a row, which serve two products: a sum does not mind the order of its
/// terms, as long as the other operand is read in the same one.
struct Staged {
  /// `load(tile, half, packet)` gives a packet of this lane's row in that half of the tile.
  template <Arithmetic arithmetic, int together, class Load>
  __device__ __forceinline__ void fill(const SweepPlan& plan, int slice, Load load) {
    // This keeps them in memory. In registers, each store would be a hundred conditional moves.
    asm volatile("prefetch.local.L1 [%0];" ::"l"(__cvta_generic_to_local(fragments)));
    const int runs = plan.fragments.depth / 2, pairs = plan.fragments.tiles * runs;
#pragma unroll 1
    for (int first = 0; first < pairs; first += together) {
      Words words[together][2];
#pragma unroll
      for (int i = 0; i < 2 * together; ++i) {
        const int pair = min(first + i / 2, pairs - 1), run = pair & (runs - 1);
        words[i / 2][i % 2] =
            load(pair >> (__ffs(runs) - 1), i % 2, (slice * runs + run) * 4 + lane() % 4);
      }
#pragma unroll
      for (int i = 0; i < 2 * together; ++i) {
        const auto word = [&](int half, int w) {
          return Elements<arithmetic>::operand(words[i / 2][half].at[i % 2 * 2 + w]);
        };
        fragments[2 * first + i] = {word(0, 0), word(1, 0), word(0, 1), word(1, 1)};
      }
    }
  }

  uint4 fragments[32];
};

/// A warp's weights.
template <Arithmetic arithmetic, int tiles, int depth>
class Weights {
 public:
  /// Tiles that are multiplied together.
  static constexpr int together = tiles * depth < 32 || depth > 4 ? tiles : 2;

  __device__ __forceinline__ explicit Weights(const Staged& staged) {
#pragma unroll
    for (int i = 0; i < tiles * depth; ++i) {
      const uint4 from = staged.fragments[i];
      unsigned (&to)[4] = held_[i / depth][i % depth];
      to[0] = from.x, to[1] = from.y, to[2] = from.z, to[3] = from.w;
#pragma unroll
      for (unsigned& word : to) settle(word);
    }
  }

  /// Where this lane reads the operand's rows from `first_row` on.
  __device__ static int place(const SweepPlan& plan, int slice, int first_row) {
    const int row = min(first_row + lane() / 4, plan.rows - 1);
    return (slice * (depth / 2) * plan.rows + row) * 4 + lane() % 4;
  }

  /// The products of the tiles from `first` on with eight rows of an operand that has `rows`.
  __device__ __forceinline__ void multiply(float (&sums)[together][4], int first,
                                           const uint4* operand, int rows) const {
    // Long chains of dependent products would leave the tensor cores waiting.
    constexpr bool split = tiles <= 2 && depth > 2;
    float odd[together][4] = {};
#pragma unroll
    for (int run = 0; run < depth / 2; ++run) {
      const uint4 b = operand[run * rows * 4];
#pragma unroll
      for (int i = 0; i < together; ++i) {
        mma<arithmetic>(sums[i], held_[first + i][2 * run], b.x, b.y);
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        mma<arithmetic>(split ? odd[i] : sums[i], held_[first + i][2 * run + 1], b.z, b.w);
      }
    }
    if constexpr (split) {
#pragma unroll
      for (int i = 0; i < 4 * together; ++i) sums[i / 4][i % 4] += odd[i / 4][i % 4];
    }
  }

 private:
  unsigned held_[tiles][depth][4];
};

}  // namespace unspool::cuda
