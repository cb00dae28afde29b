#include "cuda/batch_sums.h"
#include "cuda/mma.cuh"
#include "gpu/elements.cuh"

namespace unspool::cuda {
namespace {

constexpr int summing_warps = 16;

template <class Real>
__global__ void __launch_bounds__(32 * summing_warps) sum_batch(const BatchSums args) {
  const int unit = blockIdx.x * 32 + lane(), part = blockIdx.y, warp = threadIdx.x / 32;
  Real sum = 0;
  for (int row = warp; row < args.batch && unit < args.hidden; row += summing_warps) {
    const Index first = ((Index{blockIdx.z} * args.batch + row) * args.parts + part) * args.hidden;
    sum += static_cast<const Real*>(args.terms)[first + unit];
  }
  __shared__ Real each[summing_warps][32];
  each[warp][lane()] = sum;
  __syncthreads();
  if (warp > 0 || unit >= args.hidden) return;
  for (int other = 1; other < summing_warps; ++other) sum += each[other][lane()];
  for (void* target : args.targets[blockIdx.z][part]) {
    if (target) gpu::store_real(target, args.dtype, unit, sum);
  }
}

struct FillOnes {
  void* data;
  DType dtype;

  __device__ void operator()(Index i) const {
    dtype == DType::float64 ? gpu::store_real(data, dtype, i, 1.0)
                            : gpu::store_real(data, dtype, i, 1.f);
  }
};

}  // namespace

void add_up(const BatchSums& sums, Stream stream) {
  const dim3 grid(static_cast<unsigned>(ceil_div(sums.hidden, 32)), sums.parts, sums.slots);
  const auto kernel = sums.dtype == DType::float64 ? sum_batch<double> : sum_batch<float>;
  kernel<<<grid, 32 * summing_warps, 0, stream.handle()>>>(sums);
  gpu::check_launch("a sum over the batch");
}

void sum_rows(void* out, const Matrix& m, const Setting& setting, const Workspace& workspace) {
  const auto ones = workspace.keep(m.rows * width_of(setting.dtype));
  gpu::for_each("filling a vector", m.rows, workspace.stream(),
                FillOnes{ones.get(), setting.dtype});
  gemm(out, Matrix{ones.get(), m.rows, 1}.t(), m, false, setting, workspace);
}

}  // namespace unspool::cuda
