// How the tiled loop of one layer is spread over the GPU.
//
// The batch and the directions are cut into independent groups of blocks. A block keeps its share
// of the weights in shared memory, as far as they fit. Its warps form one or more teams, each with
// sequences of its own, so that one team can multiply while another waits. The teams that have the
// same sequences go through the turns of a step together: a product, and then the cells.
#pragma once

#include "cuda/chip.h"

namespace unspool::cuda {

constexpr int loop_threads = 384;
/// A warp multiplies a tile of so many sequences and columns, in runs of so many bytes of depth.
constexpr int tile_sequences = 32, tile_columns = 64, run_bytes = 64;
/// The weights of a run.
constexpr int run_packets = tile_columns * run_bytes / packet_bytes;
/// A forward product's columns have so many units of one gate, then those of the next, and so on.
constexpr int gate_units = 8;
/// The start of shared memory is kept for the sums of a norm.
constexpr int norm_packets = 2 * loop_threads / 32;

/// The columns are cut into `bands` of `tiles`, and the depth into `outer * inner` slices of
/// `runs`. A block has `inner` slices of one band. Each slice gives a term of the product.
struct Tiling {
  int bands, tiles, outer, inner, runs;
  /// The first so many runs of each slice lie in shared memory, and the others in the cache.
  int held;

  UNSPOOL_ANYWHERE int blocks() const { return bands * outer; }
  UNSPOOL_ANYWHERE int terms() const { return outer * inner; }
  UNSPOOL_ANYWHERE int parts() const { return tiles * inner; }
  UNSPOOL_ANYWHERE int held_packets() const { return parts() * held * run_packets; }
};

struct TilePlan {
  Exchange exchange;
  /// A group has `blocks`, a block `teams`, and a team `threads` and `rows` sequences.
  int groups, blocks, teams, threads, rows;
  /// If a block's product has all that some cells need, it keeps those: so many units. Else zero.
  int own_units;
  Tiling recurrent, projecting;
  int shared_bytes;
};

/// What a plan depends on.
struct TileSize {
  bool backward, normalised;
  int element_bytes, gates, hidden, projection, batch, directions;

  /// The units that a thread takes at once, if the arrays are aligned for it.
  int pack() const;
};

std::vector<TilePlan> tile_plans(const TileSize& size, const Chip& chip);

Loads step_loads(const TilePlan& plan, const TileSize& size);

/// Nanoseconds for a step.
double step_cost(const TilePlan& plan, const TileSize& size);

std::optional<TilePlan> best_tile_plan(const TileSize& size, const Chip& chip);

/// A norm's sequence is shared by so many threads of a team.
UNSPOOL_ANYWHERE inline int norm_threads(int packs, int threads) {
  return packs < threads ? (packs + 31) / 32 * 32 : threads;
}

}  // namespace unspool::cuda
