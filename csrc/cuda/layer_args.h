// What the time loop of one layer is given, whether it is a sweep or a launch for each step.
#pragma once

#include "unspool/recurrent.h"

namespace unspool::cuda {

struct LayerDirection {
  const void* weight_hh;
  /// Forward only, and may be null.
  const void *bias_ih, *bias_hh;
  /// The state before the loop and after it, or their gradients. Any may be null.
  const void *h_in, *c_in;
  void *h_out, *c_out;
};

/// An array marked [n] is [directions, steps, batch, n].
struct LayerArgs {
  LayerDirection each[2];
  int steps, batch, hidden, directions;
  /// [gates * hidden]: the input's projections. With a tape, the forward loop leaves the gates
  /// there. The backward one writes their gradients, which may take their place.
  void *gates, *gate_gradients;
  /// [size of h]: h before each step. [hidden]: c before it, or a GRU's recurrent term of gate n.
  /// Null without a tape.
  void *states, *extras;
  /// Forward: the output. Backward: its gradient. Their rows are dense.
  void* y;
  const void* dy;
  /// [gates * hidden]: a GRU's gradients on the recurrent side, where gate n differs.
  void* recurrent_gates;
  /// Null if every sequence has all the steps.
  const int* lengths;
  /// Bit `sequence * (steps + 1) + step` is set for each reset. Null if there is none.
  const int* resets;
};

}  // namespace unspool::cuda
