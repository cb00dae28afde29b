// A step of one unit that is not normalised, forward and backward. `E` is a cell's `Equations`.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

template <class E, class V = typename E::V>
UNSPOOL_INLINE V output_of(const V* values, V state) {
  if constexpr (E::shape.has_c()) state = E::output(values, state);
  return state;
}

/// Activates the sums in `values`, advances `carried`, and returns h.
template <class E, class V = typename E::V>
UNSPOOL_INLINE V advance(V* values, V& carried) {
  E::activate(values);
  carried = E::state(values, carried);
  return output_of<E>(values, carried);
}

/// A step's derivatives. They follow from the tape alone, and so can be had ahead of the gradients.
template <class E>
struct Slopes {
  using V = typename E::V;
  static constexpr int count = E::shape.values();
  static constexpr bool has_c = E::shape.has_c();

  UNSPOOL_INLINE void find(const V* values, V before) {
    by_before = E::state_slopes(values, before, by_sum);
    if constexpr (has_c) by_c = E::output_slopes(values, E::state(values, before), by_sum);
  }

  /// Gives the gradients of the sums, from those of h and of the new c if there is one. Returns
  /// that of what was carried, but for the part that passes through the recurrent weights.
  UNSPOOL_INLINE V retreat(V dh, V dc, V* gradients) const {
    const V d_state = has_c ? dc + dh * by_c : dh;
    UNSPOOL_UNROLL for (int i = 0; i < count; ++i) {
      gradients[i] = (has_c && i + 1 == count ? dh : d_state) * by_sum[i];
    }
    return E::shape.carried == Carried::nothing ? V{} : d_state * by_before;
  }

  V by_sum[count], by_before, by_c;
};

}  // namespace unspool::cells
