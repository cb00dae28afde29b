// Attention's forward pass for any type and size, in memory linear in the length.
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

template <class P>
__global__ void __launch_bounds__(block_threads, P::is_tf32&& P::width == 64 ? 4 : 3)
    attention_forward(const UNSPOOL_IN_PLACE AttentionArgs args, const BlockOrder order,
                      const bool resident) {
  const Share<P, false> share(order);
  if (!share.exists(args.batch)) return;
  const int kv_head = share.head / args.group;
  const Lengths lengths(args, share.b);
  const Source q(args.q, share.b, share.head, share.row, lengths.queries, args.size);
  const ScoreRows<false> rows(args, lengths, share.head, share.row);
  const Sight seen = sight_of<false>(args, lengths, share.row, share.row + tile_rows - 1);
  TilePair<P> tiles(0, resident);
  Fragment<P::width> out;
  RunningSoftmax softmax;

  for (int key = seen.begin; key < seen.end; key += tile_rows) {
    if (!is_seen(rows, key)) continue;
    Scores s = tiles.scores(q, {args.k, share.b, kv_head, key, lengths.keys, args.size}, args);
    softmax.absorb(s, rows.finish(s, key));
    softmax.rescale(out);
    if (rows.drops()) rows.drop(s, rows.kept<tile_rows>(key));
    tiles.apply(out, s, {args.v, share.b, kv_head, key, lengths.keys, args.value_size},
                share.column, false, args);
  }

  const Softmax results[] = {softmax.result(0), softmax.result(1)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (args.softmax && share.column == 0 && lane() % 4 == 0 &&
        rows.position[half] < args.queries) {
      args.softmax[rows.index(half, rows.position[half])] = results[half];
    }
  }
  store_fragment<P>({args.out, share.b, share.head, share.row, args.queries, args.value_size},
                    share.column, rows, out, args.gain * results[0].inverse_sum,
                    args.gain * results[1].inverse_sum);
}

}  // namespace

void launch_forward(const AttentionArgs& args, const Launch& launch) {
  with_products(args, launch, [&](auto products) {
    using P = decltype(products);
    launch_tiles<P>(attention_forward<P>, false, args.value_size, 1, args, launch);
  });
}

}  // namespace unspool::cuda
