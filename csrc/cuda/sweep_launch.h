// What the kernels for the time loop of one layer are given.
#pragma once

#include "cuda/arithmetic.h"
#include "cuda/layer_args.h"
#include "cuda/sweep_plan.h"

namespace unspool::cuda {

/// Older toolkits lack the asynchronous store to another block.
constexpr bool toolkit_has_clusters = CUDART_VERSION >= 12010;

/// Its arrays have fewer than 2^31 elements.
struct SweepArgs : LayerArgs {
  SweepPlan plan;
  /// Of `y` or `dy`.
  int step_stride, batch_stride;
  /// [directions, batch, 4, hidden]: the gates' gradients, summed over the steps.
  float* bias_sums;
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
