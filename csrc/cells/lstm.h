// The LSTM. Its values are the gates i, f, g and o.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

struct Lstm {
  static constexpr Shape shape{4, 4, Carried::c};

  template <class Math, class V>
  UNSPOOL_INLINE static V forward(V* values, V& c) {
    const V i = values[0] = Math::sigmoid(values[0]), f = values[1] = Math::sigmoid(values[1]);
    const V g = values[2] = Math::tanh(values[2]), o = values[3] = Math::sigmoid(values[3]);
    c = f * c + i * g;
    return o * Math::tanh(c);
  }

  template <class Math, class V>
  UNSPOOL_INLINE static V backward(V* values, V c, V dh, V dc) {
    const V i = values[0], f = values[1], g = values[2], o = values[3];
    const V squashed = Math::tanh(f * c + i * g);
    dc += dh * o * (1 - squashed * squashed);
    values[0] = dc * g * i * (1 - i);
    values[1] = dc * c * f * (1 - f);
    values[2] = dc * i * (1 - g * g);
    values[3] = dh * squashed * o * (1 - o);
    return dc * f;
  }
};

}  // namespace unspool::cells
