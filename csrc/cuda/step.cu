// One step of one recurrent layer in one launch, for a policy that acts or a stream that advances.
// Such a call is bound by latency, so the work is spread thin and nothing is staged.
//
// A block owns 16 sequences and all gates of 8 units. Its warps divide the depth of both products
// among them, and feed the tensor cores straight from global memory, 16 bytes a lane: a sum does
// not mind the order of its terms, as long as both operands are read in the same one. The warps'
// sums meet in shared memory, and a thread then finishes each unit. Blocks never wait for each
// other. Each 16 sequences read the weights again, so a large batch is better left to cuBLAS.
#include "cells/cells.h"
#include "cells/step.h"
#include "cuda/cell_math.cuh"
#include "cuda/operands.cuh"
#include "cuda/step_launch.h"
#include "gpu/elements.cuh"

namespace unspool::cuda {
namespace {

constexpr int warps = 8;
constexpr int sums = cells::most_values;

/// 16 bytes of a row from column `k` on, with zeros past `depth`, or if there is no such row.
template <Arithmetic arithmetic>
__device__ Words load_words(const void* matrix, Index row, Index stride, bool exists, int k,
                            int depth) {
  using E = Elements<arithmetic>;
  if (!exists || k >= depth) return {};
  const auto* from = static_cast<const typename E::Bits*>(matrix) + row * stride + k;
  if (k + E::each_packet <= depth && reinterpret_cast<std::uintptr_t>(from) % 16 == 0) {
    const uint4 whole = *reinterpret_cast<const uint4*>(from);
    return {{whole.x, whole.y, whole.z, whole.w}};
  }
  return words_of<arithmetic>([&](int i) { return k + i < depth ? from[i] : 0; });
}

/// Adds this warp's share of a side's product.
template <Arithmetic arithmetic>
__device__ void multiply(float (&sum)[sums][4], const StepSide& side, const StepArgs& args,
                         int first_row, int first_unit, bool recurrent) {
  if (!side.values) return;
  using E = Elements<arithmetic>;
  constexpr int each_lane = E::each_packet, each_warp = 4 * each_lane;
  const int row = first_row + lane() / 4, unit = first_unit + lane() / 4;
  const auto gate_of = [&](int value) {
    return recurrent ? args.shape.recurrent_gate(value) : args.shape.input_gate(value);
  };
  for (int first = threadIdx.x / 32 * each_warp; first < side.depth; first += warps * each_warp) {
    const int k = first + lane() % 4 * each_lane;
    Words a[2], b[sums];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      a[half] = load_words<arithmetic>(side.values, row + 8 * half, side.row_stride,
                                       row + 8 * half < args.batch, k, side.depth);
    }
#pragma unroll
    for (int s = 0; s < sums; ++s) {
      const int gate = gate_of(s);
      b[s] = load_words<arithmetic>(side.weights, Index{gate} * args.hidden + unit, side.depth,
                                    gate >= 0 && unit < args.hidden, k, side.depth);
    }
    __syncwarp();
#pragma unroll
    for (int w = 0; w < 4; w += 2) {
      const unsigned x[] = {E::operand(a[0].at[w]), E::operand(a[1].at[w]),
                            E::operand(a[0].at[w + 1]), E::operand(a[1].at[w + 1])};
#pragma unroll
      for (int s = 0; s < sums; ++s) {
        // A product with absent weights is skipped, since zero times an infinite input is NaN.
        if (gate_of(s) < 0) continue;
        mma<arithmetic>(sum[s], x, E::operand(b[s].at[w]), E::operand(b[s].at[w + 1]));
      }
    }
  }
}

/// From the summed products to the states of one unit of one sequence.
template <class E>
__device__ void finish(float (&values)[sums], const StepDirection& d, const StepArgs& args,
                       Index row, int unit) {
  const auto read = [&](const void* data, Index i) {
    return data ? gpu::load_float(data, args.dtype, i) : 0.f;
  };
  const Index at = row * args.hidden + unit;
  constexpr cells::Shape shape = E::shape;
#pragma unroll
  for (int gate = 0; gate < shape.gates; ++gate) {
    const Index place = Index{gate} * args.hidden + unit;
    values[gate] += read(d.input.bias, place);
    values[shape.recurrent_value(gate)] += read(d.recurrent.bias, place);
  }
  float carried = read(shape.has_c() ? d.c0 : d.recurrent.values, at);
  const float h = cells::advance<E>(values, carried);
  if (shape.has_c()) gpu::store_float(d.c, args.dtype, at, carried);
  gpu::store_float(d.h, args.dtype, at, h);
  gpu::store_float(d.y, args.dtype, row * args.y_stride + unit, h);
}

template <Arithmetic arithmetic>
__global__ void __launch_bounds__(32 * warps) recurrent_step(const StepArgs args) {
  const StepDirection d = blockIdx.z ? args.directions[1] : args.directions[0];
  const int first_unit = blockIdx.x * step_units, first_row = blockIdx.y * step_rows;
  float sum[sums][4] = {};
  multiply<arithmetic>(sum, d.input, args, first_row, first_unit, false);
  multiply<arithmetic>(sum, d.recurrent, args, first_row, first_unit, true);

  __shared__ float parts[warps][sums][step_rows * step_units];
#pragma unroll
  for (int e = 0; e < 4 * sums; ++e) {
    parts[threadIdx.x / 32][e / 4][e % 4 / 2 * 64 + lane() * 2 + e % 2] = sum[e / 4][e % 4];
  }
  __syncthreads();

  const int row = first_row + threadIdx.x / step_units,
            unit = first_unit + threadIdx.x % step_units;
  if (threadIdx.x >= step_rows * step_units || row >= args.batch || unit >= args.hidden) return;
  float whole[sums] = {};
#pragma unroll
  for (int e = 0; e < warps * sums; ++e) whole[e % sums] += parts[e / sums][e % sums][threadIdx.x];
  cells::with_cell<FullMath<float>>(args.cell, [&](auto equations) {
    if constexpr (!decltype(equations)::shape.normalised)
      finish<decltype(equations)>(whole, d, args, row, unit);
  });
}

}  // namespace

void launch_step(const StepArgs& args, int directions, Arithmetic arithmetic, Stream stream) {
  const auto kernel = arithmetic == Arithmetic::tf32      ? recurrent_step<Arithmetic::tf32>
                      : arithmetic == Arithmetic::float16 ? recurrent_step<Arithmetic::float16>
                                                          : recurrent_step<Arithmetic::bfloat16>;
  const dim3 grid(static_cast<unsigned>(ceil_div(args.hidden, step_units)),
                  static_cast<unsigned>(ceil_div(args.batch, step_rows)), directions);
  kernel<<<grid, 32 * warps, 0, stream.handle()>>>(args);
  gpu::check_launch("the recurrent step");
}

}  // namespace unspool::cuda
