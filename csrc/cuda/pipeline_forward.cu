// Attention's forward pass in 16 bits. The two teams of a block are half a turn apart, so that one
// has the tensor cores while the other takes its softmax.
#include "cuda/pipeline_kernels.cuh"

namespace unspool::cuda {
namespace {

constexpr Arithmetic arithmetic = Arithmetic::UNSPOOL_ARITHMETIC;

template <int size, int height, bool plain>
__global__ void __launch_bounds__(most_threads(size, height),
                                  least_blocks(Sum::out, size, height, plain))
    attend(const UNSPOOL_IN_PLACE AttentionArgs args, const UNSPOOL_IN_PLACE Pipeline plan) {
  using Block = PipelineBlock<arithmetic, Sum::out, size, height, plain>;
  using Products = typename Block::Products;
  const Place<Sum::out> place(plan.order, blockIdx.x);
  await_last_kernel();
  if (plan.order.splits > 1) admit_next_kernel();
  if (!place.exists(args.batch)) return;
  const Block block(args, plan, place);
  const auto& rows = block.rows;
  Fragment<size> out;
  RunningSoftmax softmax;
  if (block.count > 0) {
    // Once the keys of a tile and the values before them are done with, their places take others.
    const auto load_after = [&](int tile) {
      block.share_out([&](int kind) {
        if (tile + 2 - kind < block.count) block.load_keys_or_values(tile + 2 - kind, kind);
      });
    };
    block.share_out([&](int kind) {
      if (kind == 0) block.load_keys_or_values(0, 0);
    });
    block.load_own(0, args.q, args.size);
    group_copies();
    load_after(-1);
    await_copies<1>();
    Fragment<Block::width> s;
    Rounded<arithmetic, Block::width> weights;
#pragma unroll 1
    for (int tile = 0; tile < block.count; ++tile) {
      Products::start_scores(s, block.own(0), block.arrived(tile, 0));
      Products::template await<0>(s);
      // The block meets once a turn: team 1 before its softmax, and team 0 after.
      if (block.team == 1) block.meet(), load_after(tile);
      if (!block.idle) {
        softmax.absorb(s, rows.finish(s, block.position(tile)));
        if (rows.drops()) rows.drop(s, rows.template kept<Block::width>(block.position(tile)));
        softmax.rescale(out);
      }
      weights = s;
      if (block.team == 0) block.meet();
      Products::start_sums(out, weights, block.arrived(tile, 1));
      if (block.team == 0) load_after(tile);
      Products::template await<0>(out);
    }
  }

  const Softmax results[] = {softmax.result(0), softmax.result(1)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Softmax* recorded = plan.order.splits > 1 ? plan.partial_softmax : args.softmax;
    if (!recorded || rows.position[half] >= args.queries) continue;
    const Index row = rows.index(half, rows.position[half]) * plan.order.splits + place.split;
    if (lane() % 4 == 0) recorded[row] = results[half];
    if (plan.order.splits == 1) continue;
#pragma unroll
    for (int n = 0; n < size / 8; ++n) {
      *reinterpret_cast<float2*>(plan.partial_out + row * size + column_of(n, 0)) = {
          out.at[n][2 * half], out.at[n][2 * half + 1]};
    }
  }
  if (plan.order.splits == 1)
    block.store(0, args.out, args.value_size, out, args.gain * results[0].inverse_sum,
                args.gain * results[1].inverse_sum);
}

/// Joins the results of the blocks that divided the keys. A warp takes 32 columns of a query.
__global__ void join(const AttentionArgs args, const Pipeline plan) {
  await_last_kernel();
  const Index row = blockIdx.x, first = row * plan.order.splits;
  const Softmax own = lane() < plan.order.splits ? plan.partial_softmax[first + lane()] : Softmax{};
  float parts[most_splits];
#pragma unroll
  for (int split = 0; split < most_splits; ++split) {
    parts[split] =
        split < plan.order.splits ? plan.partial_out[(first + split) * plan.size + threadIdx.x] : 0;
  }
  float most = own.inverse_sum == 0 ? -INFINITY : own.max;
#pragma unroll
  for (int gap = 16; gap > 0; gap /= 2) most = fmaxf(most, __shfl_xor_sync(whole_warp, most, gap));
  const float weight = own.inverse_sum == 0 ? 0 : power_of_two((own.max - most) * log2_e);
  float total = own.inverse_sum == 0 ? 0 : weight / own.inverse_sum, sum = 0;
#pragma unroll
  for (int gap = 16; gap > 0; gap /= 2) total += __shfl_xor_sync(whole_warp, total, gap);
#pragma unroll
  for (int split = 0; split < most_splits; ++split)
    sum += __shfl_sync(whole_warp, weight, split) * parts[split];

  const Softmax whole = total == 0 ? Softmax{} : Softmax{most, 1 / total};
  if (args.softmax && threadIdx.x == 0) args.softmax[row] = whole;
  const Matrices<void>& m = args.out;
  const unsigned head = blockIdx.x / args.queries;
  const Index at = head / args.heads * m.batch_stride + head % args.heads * m.head_stride +
                   blockIdx.x % args.queries * m.row_stride;
  if (threadIdx.x < args.value_size) {
    gpu::store_float(m.data, args.dtype, 8 * at + threadIdx.x,
                     total == 0 ? 0 : sum * args.gain * whole.inverse_sum);
  }
}

}  // namespace

template <>
void launch_pipeline_forward<arithmetic>(const AttentionArgs& args, const Pipeline& plan,
                                         Stream stream) {
  launch_pipeline(args, plan, stream,
                  [](auto size, auto height, auto plain) { return attend<size, height, plain>; });
  if (plan.order.splits > 1)
    launch_on(join, args.batch * args.heads * args.queries, plan.size, 0, args, plan, stream);
}

}  // namespace unspool::cuda
