#include "cuda/sweep_cost.h"

#include <algorithm>
#include <numeric>

namespace unspool::cuda {
namespace {

/// Forward and backward, by exchange. From an H100, by tests/benchmarks/fit_plans.py.
constexpr Loads nanoseconds[2][3] = {
    {{305, 41.4, 2.15, 8.42, 141, 15.2, 0, 0, 0, 2.09e+04, 60},
     {184, 66.5, 4.83, 0, 147, 60.9, 11.2, 0.519, 0, 0, 60},
     {1.1e+03, 0, 4.43, 25, 176, 42.1, 0, 0.0801, 248, 0.493}},
    {{317, 30.3, 6.71, 7.91, 65.3, 59.7, 0, 0, 0, 24.9, 87.4, 55.7},
     {369, 28.3, 5.18, 19.2, 23.1, 32.9, 4.79, 0.343, 22.6, 0, 161},
     {1.19e+03, 0, 3.58, 18.9, 132, 14.3, 16.9, 0.482, 57.9, 17.2}}};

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
