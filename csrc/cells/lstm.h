// The LSTM. Its values are the gates i, f, g and o.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

template <class Math>
struct Equations<Cell::lstm, Math> {
  using V = typename Math::Vector;
  enum { i, f, g, o };
  static constexpr Shape shape{"lstm", 4, 4, Carried::c};

  UNSPOOL_INLINE static void activate(V* v) {
    v[i] = Math::sigmoid(v[i]);
    v[f] = Math::sigmoid(v[f]);
    v[g] = Math::tanh(v[g]);
    v[o] = Math::sigmoid(v[o]);
  }

  UNSPOOL_INLINE static V state(const V* v, V c) { return v[f] * c + v[i] * v[g]; }

  UNSPOOL_INLINE static V state_slopes(const V* v, V c, V* slopes) {
    slopes[i] = v[g] * v[i] * (1 - v[i]);
    slopes[f] = c * v[f] * (1 - v[f]);
    slopes[g] = v[i] * (1 - v[g] * v[g]);
    return v[f];
  }

  UNSPOOL_INLINE static V output(const V* v, V c) { return v[o] * Math::tanh(c); }

  UNSPOOL_INLINE static V output_slopes(const V* v, V c, V* slopes) {
    const V squashed = Math::tanh(c);
    slopes[o] = squashed * v[o] * (1 - v[o]);
    return v[o] * (1 - squashed * squashed);
  }
};

}  // namespace unspool::cells
