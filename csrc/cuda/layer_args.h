// What every kind of time loop is given.
#pragma once

#include "base/views.h"
#include "cells/shape.h"

namespace unspool::cuda {

/// A loop takes one or both directions of a layer, or else a stack of layers that go one way.
constexpr int most_slots = 4;

/// One layer in one direction.
struct Slot {
  LayerOf<const void*> weights;
  /// The state before the loop and after it, or their gradients. Any may be null.
  const void *h_in, *c_in;
  void *h_out, *c_out;
  /// Going forward these are x and y. Going back they are y's gradient and x's, which may be null.
  const void* source;
  void* target;
  /// Of y, which begins at the slot's own columns.
  Index step_stride, batch_stride;
  /// x is [steps, batch, input]. This is zero unless the loop makes the product with `weight_ih`.
  int input;
};

/// An array marked [n] is [slots, steps, batch, n].
struct LayerArgs {
  Slot slots[most_slots];
  int steps, batch, hidden, directions, layers;
  /// [gates * hidden]: the input's products. With a tape, the forward loop leaves the gates' values
  /// there, or a normalised cell's sums. The backward loop writes the gradients of the sums, which
  /// may take their place.
  void *gates, *gate_gradients;
  /// [size of h]: h before each step. [hidden]: c before it, or the value that is not a gate's.
  /// Null without a tape.
  void *states, *extras;
  /// [gates * hidden]: the gradients of the recurrent terms, if a gate keeps its two terms apart.
  void* recurrent_gradients;
  /// [size of h] and [hidden]: with a projection, the backward loop leaves h's gradients here, and
  /// the h that was projected, which may take the place of `extras`.
  void *projected_gradients, *unprojected;
  /// [slots, batch, parts, hidden], in float32 or float64: gradients that the backward loop sums
  /// over the steps. A sweep's parts are the four values, for the biases. A normalised cell's are
  /// its norms' weights, and then their biases.
  void* step_sums;
  /// Null if every sequence has all the steps.
  const int* lengths;
  /// Bit `sequence * (steps + 1) + step` is set for each reset. Null if there is none.
  const int* resets;
};

/// Whether a tape has `extras`.
UNSPOOL_ANYWHERE constexpr bool has_extras(const cells::Shape& shape) {
  return shape.has_c() || shape.values() > shape.gates;
}

}  // namespace unspool::cuda
