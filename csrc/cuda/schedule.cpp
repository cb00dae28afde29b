#include "cuda/schedule.h"

#include <limits>

#include "base/cache.h"
#include "base/dropout.h"
#include "cuda/loop.h"
#include "cuda/sweep_cost.h"
#include "cuda/sweeper.h"
#include "engine/gpu_rates.h"

namespace unspool::cuda {
namespace {

/// What a launch adds, for the host and the GPU. A time loop first loads its weights.
constexpr double product_seconds = 6e-6, loop_seconds = 6e-6;

/// Of the parts of a pass that depend on the schedule.
double seconds_of(const Schedule& schedule, const RnnProblem& p) {
  double seconds = p.layers * (p.steps * schedule.step_seconds + loop_seconds / schedule.layers);
  // Each layer of a stack runs a few steps behind the one that feeds it.
  seconds += p.layers * (schedule.layers - 1) * 4 * schedule.step_seconds;
  for (Index layer = 0; layer < p.layers; ++layer) {
    if (schedule.fuses(p, layer)) continue;
    seconds +=
        p.directions * (product_seconds + GpuRates(p).product(p.steps * p.batch, p.input_of(layer),
                                                              p.gates() * p.hidden));
  }
  return seconds;
}

std::vector<Schedule> schedules(const RnnProblem& p, TimeLoop loop, bool backward) {
  constexpr Index most = std::numeric_limits<int>::max();
  const Chip& chip = chip_of(p.device);
  std::vector<Schedule> found;
  const auto add_sweep = [&](int layers, bool fused) {
    const int slots = layers * narrow(p.directions);
    if (slots * (p.steps + 1) * p.batch * p.gates() * p.hidden > most) return;
    const SweepSize size{
        backward, narrow(width_of(p.dtype)), narrow(p.hidden), narrow(p.batch), slots, fused};
    if (const auto plan = best_sweep_plan(size, chip)) {
      found.push_back({plan, {}, layers, 1e-9 * step_cost(*plan, backward, chip) / layers});
    }
  };
  if (loop == TimeLoop::one_launch && has_sweep(p.shape()) && !p.projection) {
    add_sweep(1, false);
    const Index tallest = p.directions > 1 ? 0 : DropoutMask(p.dropout).active() ? 1 : most_slots;
    for (int layers = 1; layers <= tallest; ++layers) {
      if (p.layers % layers == 0) add_sweep(layers, true);
    }
  }
  if (p.batch * p.hidden > most / 16) return found;
  const TileSize size = tile_size(p, backward);
  if (const auto plan = best_tile_plan(size, chip))
    found.push_back({{}, plan, 1, 1e-9 * step_cost(*plan, size)});
  return found;
}

}  // namespace

std::shared_ptr<const Schedule> Schedule::of(const RnnProblem& p, TimeLoop loop, bool backward) {
  if (loop == TimeLoop::stepwise) return std::make_shared<Schedule>();
  // The steps are rounded up to a power of two, so that new lengths seldom need a new search.
  Index steps = 1;
  while (steps < p.steps) steps *= 2;
  static Cache<std::optional<Schedule>> known(512);
  const Key key =
      key_of(p.device.index, p.dtype, p.cell, loop, backward, steps, p.batch, p.input, p.hidden,
             p.projection, p.layers, p.directions, DropoutMask(p.dropout).active());
  const auto best = known.get(key, [&] {
    RnnProblem rounded = p;
    rounded.steps = steps;
    return std::make_shared<std::optional<Schedule>>(
        cheapest(schedules(rounded, loop, backward),
                 [&](const Schedule& each) { return seconds_of(each, rounded); }));
  });
  return *best ? std::shared_ptr<const Schedule>(best, &**best) : nullptr;
}

}  // namespace unspool::cuda
