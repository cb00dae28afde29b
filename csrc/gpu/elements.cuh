// Helpers for kernels that treat every element alike.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "gpu/runtime.h"

namespace unspool::gpu {

/// Calls `launch` with a value of the unsigned type that has `bytes` bytes.
template <class Launch>
void with_word(Index bytes, Launch launch) {
  switch (bytes) {
    case 1:
      return launch(std::uint8_t{});
    case 2:
      return launch(std::uint16_t{});
    case 4:
      return launch(std::uint32_t{});
    case 8:
      return launch(std::uint64_t{});
    default:
      return launch(uint4{});
  }
}

template <class Body>
__global__ void each_index(Index total, Body body) {
  const Index stride = Index{gridDim.x} * blockDim.x;
  for (Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x; i < total; i += stride) body(i);
}

/// Runs `body(i)` on the GPU for i from 0 to `total`.
template <class Body>
void for_each(const char* name, Index total, Stream stream, const Body& body) {
  if (total == 0) return;
  constexpr int threads = 256;
  const auto blocks = static_cast<unsigned>(std::min<Index>(ceil_div(total, threads), 1 << 16));
  each_index<<<blocks, threads, 0, stream.handle()>>>(total, body);
  check_launch(name);
}

/// A place in a tensor of four axes, or its shape or strides.
struct Place {
  Index a, b, c, d;

  static Place of(const Dims& dims) { return {dims[0], dims[1], dims[2], dims[3]}; }

  /// The place of element `i` of this shape, counted in row-major order.
  __device__ Place locate(Index i) const {
    return {i / d / c / b, i / d / c % b, i / d % c, i % d};
  }

  __device__ Index dot(const Place& p) const { return a * p.a + b * p.b + c * p.c + d * p.d; }
};

/// For fp16, bf16 and fp32, where a branch on the type costs less than compiling for each.
__device__ inline float load_float(const void* data, DType dtype, Index i) {
  if (dtype == DType::float32) return static_cast<const float*>(data)[i];
  if (dtype == DType::float16) return __half2float(static_cast<const __half*>(data)[i]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[i]);
}

__device__ inline void store_float(void* data, DType dtype, Index i, float value) {
  if (dtype == DType::float32) {
    static_cast<float*>(data)[i] = value;
  } else if (dtype == DType::float16) {
    static_cast<__half*>(data)[i] = __float2half_rn(value);
  } else {
    static_cast<__nv_bfloat16*>(data)[i] = __float2bfloat16_rn(value);
  }
}

/// For any type of number. `Real` is double for float64, and float for the others.
template <class Real>
__device__ Real load_real(const void* data, DType dtype, Index i) {
  if constexpr (std::is_same_v<Real, double>) {
    return static_cast<const double*>(data)[i];
  } else {
    return load_float(data, dtype, i);
  }
}

__device__ inline void store_real(void* data, DType dtype, Index i, float value) {
  store_float(data, dtype, i, value);
}

__device__ inline void store_real(void* data, DType, Index i, double value) {
  static_cast<double*>(data)[i] = value;
}

/// What a boolean or additive mask adds to a score.
__device__ inline float load_bias(const void* mask, DType dtype, Index i) {
  if (dtype != DType::boolean) return load_float(mask, dtype, i);
  return static_cast<const std::uint8_t*>(mask)[i] ? 0.f : -INFINITY;
}

}  // namespace unspool::gpu
