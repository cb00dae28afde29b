// The functions that the cells' equations call, in two precisions.
#pragma once

#include "cuda/mma.cuh"

namespace unspool::cuda {

/// For results that are rounded to 16 bits or to TF32.
struct QuickMath {
  using Vector = float;

  __device__ static float sigmoid(float x) { return reciprocal(1 + power_of_two(-log2_e * x)); }

  /// The general form cancels near zero.
  __device__ static float tanh(float x) {
    const float general = fmaf(-2, reciprocal(1 + power_of_two(2 * log2_e * x)), 1);
    return fabsf(x) < 0.008f ? x : general;
  }
};

/// Right to a few units in the last place.
template <class Real>
struct FullMath {
  using Vector = Real;

  __device__ static float sigmoid(float x) { return reciprocal(1 + expf(-x)); }
  __device__ static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
  __device__ static Real tanh(Real x) { return ::tanh(x); }
};

}  // namespace unspool::cuda
