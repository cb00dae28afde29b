// The plain RNNs. Their one value is h.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

template <class Math>
struct Equations<Cell::tanh, Math> {
  using V = typename Math::Vector;
  static constexpr Shape shape{"tanh", 1, 1, Carried::nothing};

  UNSPOOL_INLINE static void activate(V* h) { *h = Math::tanh(*h); }
  UNSPOOL_INLINE static V state(const V* h, V) { return *h; }

  UNSPOOL_INLINE static V state_slopes(const V* h, V, V* slope) {
    *slope = 1 - *h * *h;
    return V{};
  }
};

template <class Math>
struct Equations<Cell::relu, Math> {
  using V = typename Math::Vector;
  static constexpr Shape shape{"relu", 1, 1, Carried::nothing};

  UNSPOOL_INLINE static void activate(V* h) { *h = *h < 0 ? V{} : *h; }
  UNSPOOL_INLINE static V state(const V* h, V) { return *h; }

  UNSPOOL_INLINE static V state_slopes(const V* h, V, V* slope) {
    *slope = *h > 0 ? V{} + 1 : V{};
    return V{};
  }
};

}  // namespace unspool::cells
