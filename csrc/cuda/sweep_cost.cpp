#include "cuda/sweep_cost.h"

#include <algorithm>
#include <numeric>

namespace unspool::cuda {
namespace {

/// Forward and backward, by exchange. From an H100, by tests/benchmarks/fit_plans.py. The last two
/// prices, which are for a fused sweep, are estimates.
constexpr Loads nanoseconds[2][3] = {{{182, 0, 3.81, 0, 52.5, 59, 3.11, 1.35, 0, 0, 60},
                                      {162, 71.6, 5.02, 0, 80, 70.4, 12.4, 0.54, 0, 23.2, 60},
                                      {830, 69.3, 4.09, 10.6, 142, 59.9, 13.6, 0.0889, 140, 7.56}},
                                     {{198, 0, 5.52, 0, 12.4, 85, 0, 0.279, 0, 0, 87.4, 55.7},
                                      {268, 35.1, 5.14, 23.8, 0, 48.3, 4.94, 0.356, 0, 0, 161},
                                      {891, 0, 3.63, 6.97, 222, 0, 18.4, 0.503, 99.7, 31.8}}};

/// A multiprocessor has four schedulers, and their warps take turns.
double turns(int threads) { return static_cast<double>(ceil_div(threads, 128)); }

}  // namespace

Loads step_loads(const SweepPlan& plan, const Chip& chip) {
  const auto [tiles, depth] = plan.fragments;
  const int resident = chip.resident(plan.exchange, plan.blocks);
  const double rounds = static_cast<double>(ceil_div(plan.rows, 8)), cells = plan.cells_a_thread;
  const double inbox = plan.inbox_packets;
  // It counts squared too, since the cache holds only so much.
  const double traffic = inbox * plan.blocks * std::min(plan.groups, resident) / 1e5;
  Loads loads = {1,
                 rounds,
                 rounds * tiles * depth * turns(plan.product_threads),
                 rounds * tiles,
                 cells,
                 cells * turns(plan.cell_threads),
                 cells * plan.terms,
                 inbox,
                 traffic,
                 traffic * traffic,
                 plan.fused ? 1.0 : 0,
                 plan.fused ? cells * turns(plan.cell_threads) : 0};
  for (double& load : loads) load *= static_cast<double>(ceil_div(plan.groups, resident));
  return loads;
}

double step_cost(const SweepPlan& plan, bool backward, const Chip& chip) {
  const Loads loads = step_loads(plan, chip);
  const Loads& prices = nanoseconds[backward][static_cast<int>(plan.exchange)];
  return std::inner_product(loads.begin(), loads.end(), prices.begin(), 0.0);
}

std::optional<SweepPlan> best_sweep_plan(const SweepSize& size, const Chip& chip) {
  return cheapest(sweep_plans(size, chip),
                  [&](const SweepPlan& plan) { return step_cost(plan, size.backward, chip); });
}

}  // namespace unspool::cuda
