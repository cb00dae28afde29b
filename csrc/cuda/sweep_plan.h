// How a sweep, the time loop of one layer, is spread over the GPU.
//
// The batch and the directions are cut into independent groups. A group's blocks divide the hidden
// units among them, and keep their share of the recurrent weights in registers. A block has two
// kinds of warps, which take turns: some hold the weights and multiply, and the others apply the
// gates to the cells, of which there is one for each unit and sequence. Going forward, a block
// broadcasts its part of h. Going backward, it multiplies the gradients of its own gates, and
// scatters the partial sums to the units' owners. Each cell has room for four values.
//
// A *fused* sweep holds the input's weights too, and exchanges x beside h. So it needs no product
// before it, and the layers of a stack can run at once, each a few steps behind the one below.
#pragma once

#include "cuda/chip.h"

namespace unspool::cuda {

/// A warp's weights: `tiles` of 16 rows, by `depth` of 32 bytes. Both are powers of two.
struct Fragments {
  int tiles, depth;
};

/// Thirty-two fragments take 128 of the 168 registers that a thread of the largest block has.
constexpr Fragments forward_fragments[] = {{2, 2}, {2, 4}, {2, 8}, {2, 16}, {4, 4}, {4, 8}};
constexpr Fragments backward_fragments[] = {{1, 4}, {2, 4}, {2, 8}, {2, 16},
                                            {4, 4}, {4, 8}, {8, 4}};

constexpr int shape_count(bool backward) {
  return backward ? std::size(backward_fragments) : std::size(forward_fragments);
}
constexpr Fragments fragments_of(bool backward, int shape) {
  return backward ? backward_fragments[shape] : forward_fragments[shape];
}

constexpr int sweep_threads = 384;
constexpr int most_cells_a_thread = 4, most_fused_cells = 2;
/// The start of shared memory is kept for barriers.
constexpr int reserved_packets = 8;
/// A forward mailbox holds this many steps, and a backward one two.
constexpr int mailbox_ring = 32;

struct SweepPlan {
  Exchange exchange;
  bool fused;
  /// The directions or the layers, each of which has groups of its own.
  int slots;
  /// An index into the pass's fragments, and that entry.
  int shape;
  Fragments fragments;
  /// A group has `blocks` of `units` each, and `rows` sequences.
  int blocks, units, rows;
  /// The first `bands * slices` warps multiply: bands divide the rows of the weights, and slices
  /// their depth.
  int bands, slices;
  /// The other threads share the cells.
  int product_threads, cell_threads, cells_a_thread;
  /// The sizes of the product's operand and of its partial sums, in shared memory.
  int operand_packets, sum_packets;
  /// What a block receives in a step.
  int inbox_packets;
  /// Partial sums that a cell adds up.
  int terms;
  int shared_bytes;
  int groups, groups_a_launch;

  /// The operand lies in runs of four packets a sequence, as the lanes of a warp read it.
  UNSPOOL_ANYWHERE int operand_place(int row, int packet) const {
    return (packet / 4 * rows + row) * 4 + packet % 4;
  }

  /// Backward, a packet holds two units of two sequences.
  UNSPOOL_ANYWHERE int term_packets() const { return (rows + 1) / 2 * (units / 2); }

  /// Pairs of units are shuffled so that a warp's packets fall in different banks.
  UNSPOOL_ANYWHERE int term_place(int row, int unit) const {
    return row / 2 * (units / 2) + (unit / 2 ^ (row & (units % 16 ? 2 : 6)));
  }
};

/// What a plan depends on. The number of steps is not among it.
struct SweepSize {
  bool backward;
  int element_bytes, hidden, batch, slots;
  bool fused = false;
};

/// Every way to run the sweep.
std::vector<SweepPlan> sweep_plans(const SweepSize& size, const Chip& chip);

/// The global memory through which the groups of one launch exchange their packets.
Index mailbox_bytes(const SweepPlan& plan, bool backward, Index steps);

}  // namespace unspool::cuda
