// The GRU. Its values are the gates r, z and n, and the recurrent term of n.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

template <class Math>
struct Equations<Cell::gru, Math> {
  using V = typename Math::Vector;
  enum { r, z, n, recurrent };
  static constexpr Shape shape{"gru", 3, 2, Carried::h};

  UNSPOOL_INLINE static void activate(V* v) {
    v[r] = Math::sigmoid(v[r]);
    v[z] = Math::sigmoid(v[z]);
    v[n] = Math::tanh(v[n] + v[r] * v[recurrent]);
  }

  UNSPOOL_INLINE static V state(const V* v, V h) { return v[n] + v[z] * (h - v[n]); }

  UNSPOOL_INLINE static V state_slopes(const V* v, V h, V* slopes) {
    slopes[z] = (h - v[n]) * v[z] * (1 - v[z]);
    slopes[n] = (1 - v[z]) * (1 - v[n] * v[n]);
    slopes[recurrent] = slopes[n] * v[r];
    slopes[r] = slopes[recurrent] * v[recurrent] * (1 - v[r]);
    return v[z];
  }
};

}  // namespace unspool::cells
