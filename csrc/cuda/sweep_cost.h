// A model of a step's time, by which a plan is chosen. Nothing is timed, so on one kind of GPU a
// problem always gets the same plan, and the same bits.
#pragma once

#include <optional>

#include "cuda/sweep_plan.h"

namespace unspool::cuda {

/// The amounts of work that a step's time is taken to be linear in.
using Loads = std::array<double, 10>;

Loads step_loads(const SweepPlan& plan, const Chip& chip);

/// Nanoseconds for all groups to take a step.
double step_cost(const SweepPlan& plan, bool backward, const Chip& chip);

/// None if the weights do not fit.
std::optional<SweepPlan> best_sweep_plan(const SweepSize& size, const Chip& chip);

}  // namespace unspool::cuda
