// Attention's backward pass in 16 bits. attention_backward.cu gives its equations.
#include "cuda/pipeline_kernels.cuh"

namespace unspool::cuda {
namespace {

constexpr Arithmetic arithmetic = Arithmetic::UNSPOOL_ARITHMETIC;

/// The sum of the products of two packets' elements.
__device__ float dot(const uint4& a, const uint4& b) {
  using Element = Elements<arithmetic>;
  const unsigned x[] = {a.x, a.y, a.z, a.w}, y[] = {b.x, b.y, b.z, b.w};
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    sum += Element::decode(static_cast<std::uint16_t>(x[i / 2] >> i % 2 * 16)) *
           Element::decode(static_cast<std::uint16_t>(y[i / 2] >> i % 2 * 16));
  }
  return sum;
}

/// What the backward pass needs of a lane's two queries. It is kept for the keys' kernel too.
///
/// All the loads come first. A query or a packet that does not exist reads the first in its place.
template <int size, class Block>
__device__ __forceinline__ void recall_queries(const Block& block, Recalled (&recalled)[2]) {
  const AttentionArgs& args = block.args;
  bool exists[2];
  Index index[2];
  Softmax softmax[2];
  float delta[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    exists[half] = block.rows.position[half] < block.lengths.queries;
    const int query = exists[half] ? block.rows.position[half] : 0, head = block.rows.head[half];
    softmax[half] = args.softmax[index[half] = block.rows.index(half, query)];
    const uint4 *out = block.row_in(args.out_in, head, query),
                *dout = block.row_in(args.dout, head, query);
#pragma unroll
    for (int first = 0; first < size / 8; first += 4) {
      const bool within = 8 * (first + lane() % 4) < args.value_size;
      const int packet = within ? first + lane() % 4 : 0;
      const float part = dot(out[packet], dout[packet]);
      delta[half] += within && exists[half] ? part : 0;
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    recalled[half] = recall(exists[half] ? softmax[half] : Softmax{}, row_sum(delta[half]));
    if (exists[half] && lane() % 4 == 0) args.recalled[index[half]] = recalled[half];
  }
}

template <int size, int height, bool plain>
__global__ void __launch_bounds__(most_threads(size, height),
                                  least_blocks(Sum::dq, size, height, plain))
    sum_queries(const UNSPOOL_IN_PLACE AttentionArgs args, const UNSPOOL_IN_PLACE Pipeline plan) {
  using Block = PipelineBlock<arithmetic, Sum::dq, size, height, plain>;
  using Products = typename Block::Products;
  const Place<Sum::dq> place(plan.order, blockIdx.x);
  await_last_kernel();
  admit_next_kernel();
  if (!place.exists(args.batch)) return;
  const Block block(args, plan, place);
  if (block.count > 0) {
    block.load_own(0, args.q, args.size);
    block.load_own(1, args.dout, args.value_size);
    block.share_out([&](int kind) { block.load_keys_or_values(0, kind); });
  }
  Recalled own[2];
  recall_queries<size>(block, own);
  const auto query = [&](int half, int) -> const Recalled& { return own[half]; };
  Fragment<size> dq;
  Fragment<Block::width> s, ds;
#pragma unroll 1
  for (int tile = 0; tile < block.count; ++tile) {
    await_copies();
    Products::start_scores(s, block.own(0), block.arrived(tile, 0));
    Products::start_scores(ds, block.own(1), block.arrived(tile, 1));
    if (tile + 1 < block.count)
      block.share_out([&](int kind) { block.load_keys_or_values(tile + 1, kind); });
    Products::template await<1>(s);
    if (!block.idle) recall_probabilities(block.rows, s, block.position(tile), query);
    Products::template await<0>(ds);
    if (!block.idle) differentiate(block.rows, s, ds, block.position(tile), query);
    Rounded<arithmetic, Block::width> gradients;
    gradients = ds;
    Products::start_sums(dq, gradients, block.streamed(tile, 0));
    Products::template await<0>(dq);
  }
  __syncthreads();
  block.store(0, args.dq, args.size, dq, args.scale, args.scale);
}

template <int size, int height, bool plain>
__global__ void __launch_bounds__(most_threads(size, height),
                                  least_blocks(Sum::dk_and_dv, size, height, plain))
    sum_keys(const UNSPOOL_IN_PLACE AttentionArgs args, const UNSPOOL_IN_PLACE Pipeline plan) {
  using Block = PipelineBlock<arithmetic, Sum::dk_and_dv, size, height, plain>;
  using Products = typename Block::Products;
  constexpr bool divided = divides_sums(Sum::dk_and_dv, size);
  const Place<Sum::dk_and_dv> place(plan.order, blockIdx.x);
  await_last_kernel();
  if (!place.exists(args.batch)) return;
  Block block(args, plan, place);
  const auto recalled = [&](int turn) { return block.stage(turn) + 2 * Block::Streamed::bytes; };
  const auto load = [&](int turn, int head, int tile) {
    const int first = block.position(tile), query = first + threadIdx.x;
    block.share_out([&](int kind) {
      block.load_streamed(turn, kind, kind ? args.dout : args.q, head, first,
                          kind ? args.value_size : args.size);
    });
    if (threadIdx.x >= Block::width) return;
    const Recalled* from = args.recalled + (Index{place.b} * args.heads + head) * args.queries;
    copy_later(recalled(turn) + threadIdx.x * sizeof(Recalled), from + query,
               query < block.lengths.queries);
  };
  const int turns = block.count * args.group;
  int head = place.head * args.group, tile = 0;
  if (turns > 0) {
    block.load_own(0, args.k, args.size);
    block.load_own(1, args.v, args.value_size);
    load(0, head, tile);
  }

  // The keys' and the values', or if those are divided, the one that this team has.
  Fragment<size> sums[divided ? 1 : 2];
  Fragment<Block::width> s, ds;
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) {
    const int first = block.position(tile);
    block.rows.head[0] = block.rows.head[1] = head;
    await_copies();
    Products::start_scores(s, block.own(0), block.arrived(turn, 0));
    Products::start_scores(ds, block.own(1), block.arrived(turn, 1));
    if (++tile == block.count) tile = 0, ++head;
    if (turn + 1 < turns) load(turn + 1, head, tile);
    const auto* queries =
        reinterpret_cast<const Recalled*>(shared_packets() + (recalled(turn) - block.base()) / 16) +
        column_of(0, 0);
    const auto query = [&](int, int column) -> const Recalled& { return queries[column]; };
    Products::template await<1>(s);
    if (!block.idle) recall_probabilities(block.rows, s, first, query);
    Products::template await<0>(ds);
    if (!block.idle) differentiate(block.rows, s, ds, first, query);
    Rounded<arithmetic, Block::width> gradients, weights;
    if constexpr (divided) {
      if (block.team) ds = s;
      gradients = ds;
      Products::start_sums(sums[0], gradients, block.streamed(turn, block.team));
    } else {
      gradients = ds, weights = s;
      Products::start_sums(sums[0], gradients, block.streamed(turn, 0));
      Products::start_sums(sums[1], weights, block.streamed(turn, 1));
      Products::template await<0>(sums[1]);
    }
    Products::template await<0>(sums[0]);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2 - divided; ++i) {
    const int kind = divided ? block.team : i;
    const float factor = kind ? args.gain : args.scale;
    block.store(kind, kind ? args.dv : args.dk, kind ? args.value_size : args.size, sums[i], factor,
                factor);
  }
}

}  // namespace

template <>
void launch_pipeline_backward<arithmetic>(Sum sum, const AttentionArgs& args, const Pipeline& plan,
                                          Stream stream) {
  launch_pipeline(args, plan, stream, [&](auto size, auto height, auto plain) {
    return sum == Sum::dq ? sum_queries<size, height, plain> : sum_keys<size, height, plain>;
  });
}

}  // namespace unspool::cuda
