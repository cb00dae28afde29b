// The choice of a time loop for a pass, and of its plan.
#pragma once

#include <memory>

#include "cuda/sweep_plan.h"
#include "cuda/tile_plan.h"
#include "engine/recurrent.h"

namespace unspool::cuda {

/// `one_launch` is a sweep or the tiled loop, whichever is expected to be faster.
enum class TimeLoop { one_launch, stepwise, tiled };

/// With neither plan, the loop is stepwise.
struct Schedule {
  /// A loop in one launch needs tensor cores for the problem's type. The result is cached, and null
  /// if no plan fits.
  static std::shared_ptr<const Schedule> of(const RnnProblem& problem, TimeLoop loop,
                                            bool backward);

  std::optional<SweepPlan> sweep;
  std::optional<TilePlan> tiles;
  /// The layers that a launch takes together.
  int layers = 1;
  /// For one step of one layer, as the plan's model expects.
  double step_seconds = 0;

  /// Whether the loop itself multiplies a layer's input by its weights.
  bool fuses(const RnnProblem& p, Index layer) const {
    return sweep && sweep->fused && p.input_of(layer) <= p.hidden;
  }
};

}  // namespace unspool::cuda
