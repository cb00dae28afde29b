#include "cuda/sweep_cost.h"

#include <algorithm>
#include <numeric>

namespace unspool::cuda {
namespace {

/// Forward and backward, by exchange. From an H200, by tests/benchmarks/fit_plans.py.
constexpr Loads nanoseconds[2][3] = {
    {{121, 76.5, 2.29, 6.19, 90.1, 69.1, 0, 0.351, 0, 5.51e+03, 94.1, 14.7},
     {134, 72.4, 4.66, 0, 113, 72.9, 12.9, 0.566, 0, 1.84, 136},
     {886, 50.7, 3.74, 25.6, 145, 67.3, 5.66, 0.0633, 160, 8.35}},
    {{197, 34.9, 5.45, 5.39, 58.9, 64.4, 0, 0.0557, 0, 0, 88.5, 24.6},
     {303, 9.54, 5.18, 21.9, 0, 55.3, 5.54, 0.372, 0, 0, 90.4, 6.43},
     {927, 74.4, 3.78, 28.1, 118, 3.9, 16.8, 0.47, 0, 16.3}}};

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
