// Attention's backward pass, in memory linear in the length and with no atomics, so that it gives
// the same bits on every run.
//
// With P the probabilities, recomputed from the recorded softmax, and delta = rowsum(dO * O):
//   dS = P * (dO V' - delta),   dQ = dS K,   dK = dS' Q,   dV = P' dO.
// One kernel owns 64 queries and sums dQ over the keys. Another owns 64 keys and sums dK and dV
// over the queries of every head in the group. Sums stay in registers; shared memory holds two
// pairs of tiles, or one where a head is wider than a tile. Blocks never wait for each other.
#include "cuda/attention_tiles.cuh"

namespace unspool::cuda {
namespace {

/// A warp takes a row.
__global__ void __launch_bounds__(block_threads) attention_delta(const AttentionArgs args) {
  const Index rows = Index{args.batch} * args.heads * args.queries;
  const Index stride = Index{gridDim.x} * (block_threads / 32);
  for (Index row = Index{blockIdx.x} * (block_threads / 32) + threadIdx.x / 32; row < rows;
       row += stride) {
    const int query = row % args.queries, head = row / args.queries % args.heads;
    const int b = row / args.queries / args.heads;
    const Index out = Source(args.out_in, b, head, query, 0, 0).first;
    const Index dout = Source(args.dout, b, head, query, 0, 0).first;
    const int columns = args.lengths && query >= args.lengths[b] ? 0 : args.value_size;
    float sum = 0;
    for (int c = lane(); c < columns; c += 32) {
      sum += gpu::load_float(args.out_in.data, args.dtype, out + c) *
             gpu::load_float(args.dout.data, args.dtype, dout + c);
    }
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(whole_warp, sum, step);
    if (lane() == 0) args.recalled[row] = recall(args.softmax[row], sum);
  }
}

/// Turns scores into the probabilities that met V, and dO V' into dS.
template <bool transposed>
__device__ void find_gradients(const ScoreRows<transposed>& rows, Scores& s, Scores& ds,
                               int first) {
  const auto query = [&](int half, int column) -> const Recalled& {
    const int own = transposed ? first + column_of(0, 0) + column : rows.position[half];
    return rows.args.recalled[rows.index(half, min(own, rows.args.queries - 1))];
  };
  recall_probabilities(rows, s, first, query);
  differentiate(rows, s, ds, first, query);
}

template <class P>
__global__ void __launch_bounds__(block_threads, P::width == 64 ? 3 : 1)
    attention_queries(const UNSPOOL_IN_PLACE AttentionArgs args, const BlockOrder order,
                      const bool resident) {
  const Share<P, false> share(order);
  if (!share.exists(args.batch)) return;
  const int kv_head = share.head / args.group;
  const Lengths lengths(args, share.b);
  const Source q(args.q, share.b, share.head, share.row, lengths.queries, args.size);
  const Source dout(args.dout, share.b, share.head, share.row, lengths.queries, args.value_size);
  const ScoreRows<false> rows(args, lengths, share.head, share.row);
  const Sight seen = sight_of<false>(args, lengths, share.row, share.row + tile_rows - 1);
  TilePair<P> key_tiles(0, resident), value_tiles(1, resident);
  Fragment<P::width> dq;

  for (int key = seen.begin; key < seen.end; key += tile_rows) {
    if (!is_seen(rows, key)) continue;
    const Source k(args.k, share.b, kv_head, key, lengths.keys, args.size);
    const Source v(args.v, share.b, kv_head, key, lengths.keys, args.value_size);
    Scores s = key_tiles.scores(q, k, args);
    Scores ds = value_tiles.scores(dout, v, args);
    find_gradients(rows, s, ds, key);
    key_tiles.apply(dq, ds, k, share.column, true, args);
  }
  store_fragment<P>({args.dq, share.b, share.head, share.row, args.queries, args.size},
                    share.column, rows, dq, args.scale, args.scale);
}

template <class P>
__global__ void __launch_bounds__(block_threads)
    attention_keys(const UNSPOOL_IN_PLACE AttentionArgs args, const BlockOrder order,
                   const bool resident) {
  const Share<P, true> share(order);
  if (!share.exists(args.batch)) return;
  const Lengths lengths(args, share.b);
  const Source k(args.k, share.b, share.head, share.row, lengths.keys, args.size);
  const Source v(args.v, share.b, share.head, share.row, lengths.keys, args.value_size);
  ScoreRows<true> rows(args, lengths, share.head, share.row);
  const Sight seen = sight_of<true>(args, lengths, share.row, share.row + tile_rows - 1);
  TilePair<P> key_tiles(0, resident), value_tiles(1, resident);
  Fragment<P::width> dk, dv;

  for (int head = share.head * args.group; head < (share.head + 1) * args.group; ++head) {
    rows.head[0] = rows.head[1] = head;
    for (int query = seen.begin; query < seen.end; query += tile_rows) {
      if (!is_seen(rows, query)) continue;
      const Source q(args.q, share.b, head, query, lengths.queries, args.size);
      const Source dout(args.dout, share.b, head, query, lengths.queries, args.value_size);
      Scores s = key_tiles.scores(k, q, args);
      Scores ds = value_tiles.scores(v, dout, args);
      find_gradients(rows, s, ds, query);
      value_tiles.apply(dv, s, dout, share.column, true, args);
      key_tiles.apply(dk, ds, q, share.column, true, args);
    }
  }
  store_fragment<P>({args.dk, share.b, share.head, share.row, args.keys, args.size}, share.column,
                    rows, dk, args.scale, args.scale);
  store_fragment<P>({args.dv, share.b, share.head, share.row, args.keys, args.value_size},
                    share.column, rows, dv, args.gain, args.gain);
}

}  // namespace

void launch_backward(const AttentionArgs& args, const Launch& launch) {
  const Index rows = Index{args.batch} * args.heads * args.queries;
  const auto blocks = static_cast<unsigned>(std::min<Index>(ceil_div(rows, 4), 1 << 20));
  attention_delta<<<blocks, block_threads, 0, launch.stream.handle()>>>(args);
  gpu::check_launch("the attention kernel");
  with_products(args, launch, [&](auto products) {
    using P = decltype(products);
    launch_tiles<P>(attention_queries<P>, false, args.size, 2, args, launch);
    launch_tiles<P>(attention_keys<P>, true, std::max(args.size, args.value_size), 2, args, launch);
  });
}

}  // namespace unspool::cuda
