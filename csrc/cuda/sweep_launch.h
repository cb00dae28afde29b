// What the kernels for the time loop of one layer are given.
#pragma once

#include "cuda/arithmetic.h"
#include "cuda/sweep_plan.h"
#include "unspool/recurrent.h"

namespace unspool::cuda {

/// Older toolkits lack the asynchronous store to another block.
constexpr bool toolkit_has_clusters = CUDART_VERSION >= 12010;

struct SweepDirection {
  const void* weight_hh;
  /// Forward only, and may be null.
  const void *bias_ih, *bias_hh;
  /// The state before the sweep and after it, or their gradients. Any may be null.
  const void *h_in, *c_in;
  void *h_out, *c_out;
};

/// An array marked [n] is [directions, steps, batch, n]. All have fewer than 2^31 elements.
struct SweepArgs {
  SweepPlan plan;
  SweepDirection each[2];
  int steps, batch, hidden, directions;
  /// [gates * hidden]: the input's projections. With a tape, the forward sweep leaves the gates
  /// there, and the backward one their gradients.
  void* gates;
  /// [hidden]: h before each step; and c before it, or a GRU's recurrent term of gate n. Null
  /// without a tape.
  void *states, *extras;
  /// Forward: the output. Backward: its gradient. Their rows are dense.
  void* y;
  const void* dy;
  int step_stride, batch_stride;
  /// [gates * hidden]: a GRU's gradients on the recurrent side, where gate n differs.
  void* recurrent_gates;
  /// [directions, batch, 4, hidden]: the gates' gradients, summed over the steps.
  float* bias_sums;
  /// Null if every sequence has all the steps.
  const int* lengths;
  /// Bit `sequence * (steps + 1) + step` is set for each reset. Null if there is none.
  const int* resets;
  void* mailbox;
  int first_group;
};

using SweepKernel = void (*)(SweepArgs);

/// Each arithmetic is compiled apart, since they take long.
template <Arithmetic arithmetic>
SweepKernel forward_sweep(Cell cell, Exchange exchange);
template <Arithmetic arithmetic>
SweepKernel backward_sweep(Cell cell, Exchange exchange);

struct BiasArgs {
  const float* sums;
  void *bias_ih[2], *bias_hh[2];
  DType dtype;
  int batch, hidden, gates;
};

/// Adds up `SweepArgs::bias_sums` over the batch.
void launch_bias_gradients(const BiasArgs& args, int directions, Stream stream);

}  // namespace unspool::cuda
