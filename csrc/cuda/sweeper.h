// Plans a sweep for a GPU, and launches it.
#pragma once

#include "cuda/sweep_launch.h"
#include "engine/recurrent.h"

namespace unspool::cuda {

/// The GPU must be current, and have the kernels for sm_80 or later.
const Chip& chip_of(Device device);

struct Sweeper {
  /// None if the recurrent weights do not fit on the GPU. The result is cached.
  static std::optional<Sweeper> of(const RnnProblem& problem, bool backward);

  Sweeper(const RnnProblem& problem, bool backward, const SweepPlan& plan);

  /// `args` needs a mailbox of `mailbox_bytes`, and gets the plan from here.
  void run(SweepArgs args, Stream stream) const;

  SweepPlan plan;
  bool backward;
  /// As the model of sweep_cost.h expects.
  double step_seconds;
  SweepKernel kernel;
};

}  // namespace unspool::cuda
