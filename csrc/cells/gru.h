// The GRU. Its values are the gates r, z and n, and the recurrent term of n.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

struct Gru {
  static constexpr Shape shape{3, 2, Carried::h};

  template <class Math, class V>
  UNSPOOL_INLINE static V forward(V* values, V& h) {
    const V r = values[0] = Math::sigmoid(values[0]), z = values[1] = Math::sigmoid(values[1]);
    const V n = values[2] = Math::tanh(values[2] + r * values[3]);
    return h = n + z * (h - n);
  }

  template <class Math, class V>
  UNSPOOL_INLINE static V backward(V* values, V h, V dh, V /*dc*/) {
    const V r = values[0], z = values[1], n = values[2], recurrent = values[3];
    const V dn = dh * (1 - z) * (1 - n * n);
    values[0] = dn * recurrent * r * (1 - r);
    values[1] = dh * (h - n) * z * (1 - z);
    values[2] = dn;
    values[3] = dn * r;
    return dh * z;
  }
};

}  // namespace unspool::cells
