// A GRU with a norm over its gates' sums. So the reset gate scales all of n's sum, and not only its
// recurrent term. Its values are r, z and that sum.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

template <class Math>
struct Equations<Cell::layer_norm_gru, Math> {
  using V = typename Math::Vector;
  enum { r, z, sum };
  static constexpr Shape shape{"layer_norm_gru", 3, 3, Carried::h, true};

  UNSPOOL_INLINE static void activate(V* v) {
    v[r] = Math::sigmoid(v[r]);
    v[z] = Math::sigmoid(v[z]);
  }

  UNSPOOL_INLINE static V state(const V* v, V h) {
    const V n = Math::tanh(v[r] * v[sum]);
    return n + v[z] * (h - n);
  }

  UNSPOOL_INLINE static V state_slopes(const V* v, V h, V* slopes) {
    const V n = Math::tanh(v[r] * v[sum]);
    slopes[z] = (h - n) * v[z] * (1 - v[z]);
    slopes[sum] = (1 - v[z]) * (1 - n * n) * v[r];
    slopes[r] = slopes[sum] * v[sum] * (1 - v[r]);
    return v[z];
  }
};

}  // namespace unspool::cells
