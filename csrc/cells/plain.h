// The plain RNNs. Their one value is h.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

struct Tanh {
  static constexpr Shape shape{1, 1, Carried::nothing};

  template <class Math, class V>
  UNSPOOL_INLINE static V forward(V* values, V& /*carried*/) {
    return values[0] = Math::tanh(values[0]);
  }

  template <class Math, class V>
  UNSPOOL_INLINE static V backward(V* values, V /*carried*/, V dh, V /*dc*/) {
    values[0] = dh * (1 - values[0] * values[0]);
    return V{};
  }
};

struct Relu {
  static constexpr Shape shape{1, 1, Carried::nothing};

  template <class Math, class V>
  UNSPOOL_INLINE static V forward(V* values, V& /*carried*/) {
    return values[0] = values[0] < 0 ? V{} : values[0];
  }

  template <class Math, class V>
  UNSPOOL_INLINE static V backward(V* values, V /*carried*/, V dh, V /*dc*/) {
    values[0] = values[0] > 0 ? dh : V{};
    return V{};
  }
};

}  // namespace unspool::cells
