// A model of the time of a sweep's step, by which its plan is chosen.
#pragma once

#include "cuda/sweep_plan.h"

namespace unspool::cuda {

Loads step_loads(const SweepPlan& plan, const Chip& chip);

/// Nanoseconds for all groups to take a step.
double step_cost(const SweepPlan& plan, bool backward, const Chip& chip);

/// None if the weights do not fit.
std::optional<SweepPlan> best_sweep_plan(const SweepSize& size, const Chip& chip);

}  // namespace unspool::cuda
