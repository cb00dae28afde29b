// Attention's forward pass, in memory linear in the length.
//
// A block owns 64 queries of one head and passes over the tiles of keys that they can see, with a
// running softmax. Scores, probabilities and the output stay in registers; shared memory holds the
// queries and one tile of keys or values. Blocks never wait for each other.
//
// Any head size works: scores sum over slices of the head, and each slice of the output has a
// block of its own, which computes the scores again.
#include "cuda/attention_tiles.cuh"

namespace unspool::cuda {
namespace {

/// Combines a value over the four lanes that share a row.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(whole_warp, value, 1));
  return combine(value, __shfl_xor_sync(whole_warp, value, 2));
}

/// The running softmax of one of a lane's two rows: the one whose values are `at[n][first + 0/1]`.
template <int first>
struct RunningRow {
  float max = -INFINITY;
  /// This lane's part only.
  float sum = 0;

  /// Finite even while the row has seen no key, so that no infinity is subtracted from another.
  __device__ float shift() const { return max == -INFINITY ? 0.f : max; }

  /// Turns scores into weights, and rescales what was summed before.
  template <int Width>
  __device__ void absorb(Scores& s, Fragment<Width>& out) {
    const float before = max;
#pragma unroll
    for (auto& four : s.at) max = fmaxf(max, fmaxf(four[first], four[first + 1]));
    max = across_row(max, [](float a, float b) { return fmaxf(a, b); });
    const float rescale = __expf(before - shift());
    sum *= rescale;
#pragma unroll
    for (auto& four : s.at) {
      four[first] = __expf(four[first] - shift());
      four[first + 1] = __expf(four[first + 1] - shift());
      sum += four[first] + four[first + 1];
    }
#pragma unroll
    for (auto& four : out.at) {
      four[first] *= rescale;
      four[first + 1] *= rescale;
    }
  }

  /// Records the softmax, and returns the factor for the output.
  __device__ float finish(const AttentionArgs& args, const Share& share) const {
    const float total = across_row(sum, [](float a, float b) { return a + b; });
    const float inverse = total == 0 ? 0.f : 1 / total;
    const int query = share.row + row_of(first);
    if (args.softmax && share.column == 0 && lane() % 4 == 0 && query < args.queries) {
      const Index row = (Index{share.b} * args.heads + share.head) * args.queries + query;
      args.softmax[row] = {shift(), inverse};
    }
    return inverse;
  }
};

template <class P>
__global__ void __launch_bounds__(block_threads)
    attention_forward(const AttentionArgs args, const bool resident) {
  const Share share(args, args.heads, args.queries, args.value_size, P::width);
  const int kv_head = share.head / args.group;
  const Source q(args.q, share.b, share.head, share.row, share.queries, args.size);
  const Reach reach(share.row, share.queries, share.keys, args.left, args.right);
  TilePair<P> tiles(0, resident);
  Fragment<P::width> out;
  RunningRow<0> upper;
  RunningRow<2> lower;

  for (int key = reach.begin; key < reach.end; key += tile_rows) {
    const ScoreTile<false> place{args, share, share.head, share.row, key};
    Scores s = tiles.scores(q, {args.k, share.b, kv_head, key, share.keys, args.size}, args);
    place.finish(s);
    upper.absorb(s, out);
    lower.absorb(s, out);
    if (args.dropout.active()) place.drop(s, place.kept());
    tiles.apply(out, s, {args.v, share.b, kv_head, key, share.keys, args.value_size}, share.column,
                false, args);
  }

  const float upper_factor = upper.finish(args, share), lower_factor = lower.finish(args, share);
  store_fragment({args.out, share.b, share.head, share.row, args.queries, args.value_size},
                 share.column, out, upper_factor, lower_factor, args.dtype);
}

}  // namespace

void launch_forward(const AttentionArgs& args, const Launch& launch) {
  with_products(args, launch, [&](auto products) {
    using P = decltype(products);
    const Index blocks = Share::count(args, args.heads, args.queries, args.value_size, P::width);
    launch_tiles<P>(attention_forward<P>, blocks, 1, args, launch);
  });
}

}  // namespace unspool::cuda
