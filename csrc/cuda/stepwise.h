// The time loop of one layer as a product and a launch for each step. It takes every cell, type and
// size, and so is what remains when the sweeps refuse.
#pragma once

#include "cuda/gemm.h"
#include "cuda/layer_args.h"
#include "engine/recurrent.h"

namespace unspool::cuda {

struct StepwiseArgs : LayerArgs {
  /// Of `y` or `dy`.
  Index step_stride, batch_stride;
  /// Null without a projection.
  const void* weight_hr[2];
  /// [projection] and [hidden]: the backward loop leaves h's gradients here, and the h that was
  /// projected, which may take the place of `extras`.
  void *projected_gradients, *unprojected;
};

void stepwise_forward(const RnnProblem& problem, const StepwiseArgs& args,
                      const Workspace& workspace);

void stepwise_backward(const RnnProblem& problem, const StepwiseArgs& args,
                       const Workspace& workspace);

/// Adds up the rows of a matrix.
void sum_rows(void* out, const Matrix& m, const Setting& setting, const Workspace& workspace);

}  // namespace unspool::cuda
