// What the pipelined attention kernels are given. They take 16 bits, and rows of whole packets.
// Their matrices' strides count packets, and within a sequence of the batch an offset fits an
// `int`.
//
// A *team* of threads has some rows of its own in shared memory. Tiles of the other side stream
// past them, and the next is on its way while one is in use. A block is one or two teams. Blocks
// never wait for each other, and no sum is atomic, so every run gives the same bits.
#pragma once

#include "cuda/attention_order.h"
#include "cuda/tensor_map.h"

namespace unspool::cuda {

/// What a kernel sums: the output, the queries' gradient, or those of the keys and values.
enum class Sum { out, dq, dk_and_dv };

/// Heads are padded with zeros to one of these.
constexpr int head_sizes[] = {32, 64, 96, 128, 192, 256};

/// A tile lies in shared memory as slabs of so many columns.
constexpr int slab_columns(int size) { return size % 64 ? 32 : 64; }

/// A team is four warps with `tile_rows`. For short sequences and small heads it is one warp with
/// these, so that a multiprocessor has dozens of heads in flight.
constexpr int warp_rows = 16, widest_for_a_warp = 64;

constexpr int team_threads(int height) { return height / warp_rows * 32; }

/// Several blocks of narrow heads fit in a multiprocessor, and do better apart than as two teams.
constexpr int most_teams(int size) { return size <= 64 ? 1 : 2; }

/// The rows of a streaming tile, for a team that owns `height`. Longer ones pay only where the
/// registers allow a single block anyway, and only Hopper has the memory for them.
constexpr int streamed_rows(Sum sum, int size, int height, int architecture) {
  return sum == Sum::dq && architecture == 90 && (size == 96 || size == 128) ? 128 : height;
}

/// A wide head has too many gradients for one team's registers. Two then have the same keys,
/// and each sums one of the two.
constexpr bool divides_sums(Sum sum, int size) { return sum == Sum::dk_and_dv && size > 128; }

constexpr int most_splits = 32;

/// A block's shared memory ends with a barrier for each of its four streaming tiles.
constexpr int barrier_bytes = 4 * 8;

struct Pipeline {
  /// Of the two matrices that stream, where the copy engine brings them.
  TensorMap maps[2];
  /// The heads' size with its padding, a team's rows, and the tiles of those that a block owns.
  int size, height, owned;
  /// So many neighbouring heads of queries, which have the same keys, are taken as one long one.
  Divider fold;
  /// Its heads are those of keys. Forward, its splits may divide the keys. Their results then go to
  /// these arrays, which are [batch, heads, queries, splits] and that by `size`.
  BlockOrder order;
  Softmax* partial_softmax;
  float* partial_out;
  int threads, shared_bytes;
  unsigned blocks;
};

/// Each type is compiled apart.
template <Arithmetic arithmetic>
void launch_pipeline_forward(const AttentionArgs& args, const Pipeline& plan, Stream stream);
template <Arithmetic arithmetic>
void launch_pipeline_backward(Sum sum, const AttentionArgs& args, const Pipeline& plan,
                              Stream stream);

}  // namespace unspool::cuda
