// The plans for the recurrent kernels, on GPUs that are not at hand.
#include <random>

#include "cuda/sweep_cost.h"
#include "cuda/tile_plan.h"
#include "expect.h"

namespace {

using namespace unspool::cuda;

const Chip h100{132, 232448, true, {0, 0, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};
const Chip a100{108, 166912, true, {}};
const Chip small{20, 101376, false, {}};

void check(const SweepPlan& plan, const SweepSize& size, const Chip& chip) {
  const auto [tiles, depth] = plan.fragments;
  const int units = plan.blocks * plan.units;
  EXPECT(units >= size.hidden && units - plan.units < size.hidden);
  EXPECT(plan.groups / size.slots * plan.rows >= size.batch);
  const int sides = 1 + size.fused;
  EXPECT(plan.bands * tiles * 16 >= (size.backward ? sides * units : 4 * plan.units));
  EXPECT(plan.slices * depth * 32 >=
         size.element_bytes * (size.backward ? 4 * plan.units : sides * size.hidden));
  if (size.fused) EXPECT(plan.groups <= chip.resident(plan.exchange, plan.blocks));
  EXPECT(plan.cell_threads * plan.cells_a_thread >= plan.units * plan.rows);
  EXPECT(plan.cells_a_thread <= most_cells_a_thread && plan.cell_threads % 32 == 0);
  EXPECT(plan.product_threads + plan.cell_threads <= sweep_threads);
  EXPECT(plan.shared_bytes <= chip.shared_bytes);
  if (plan.exchange == Exchange::cluster) EXPECT(chip.clusters.at(plan.blocks) > 0);
  if (plan.exchange == Exchange::grid) {
    EXPECT(chip.cooperative && plan.blocks * plan.groups_a_launch <= chip.multiprocessors);
  }
}

void check(const TilePlan& plan, const TileSize& size, const Chip& chip) {
  const int state = size.projection ? size.projection : size.hidden,
            gates = size.gates * size.hidden;
  const auto covers = [&](const Tiling& t, int rows, int depth) {
    EXPECT(t.bands * t.tiles * tile_columns >= (size.backward ? depth : rows));
    EXPECT(t.terms() * t.runs * run_bytes >= size.element_bytes * (size.backward ? rows : depth));
    EXPECT(t.blocks() <= plan.blocks && t.held <= t.runs);
  };
  covers(plan.recurrent, gates, state);
  if (size.projection) covers(plan.projecting, size.projection, size.hidden);
  EXPECT(plan.groups / size.directions * plan.teams * plan.rows >= size.batch);
  EXPECT(plan.groups <= chip.resident(plan.exchange, plan.blocks));
  EXPECT(plan.shared_bytes <= chip.shared_bytes);
  if (plan.own_units) EXPECT(parts(size.hidden, plan.own_units) == plan.blocks);
}

std::optional<Exchange> exchange_for(int hidden, int batch, const Chip& chip) {
  const auto plan = best_sweep_plan({false, 2, hidden, batch, 1}, chip);
  return plan ? std::optional(plan->exchange) : std::nullopt;
}

}  // namespace

int main() {
  std::minstd_rand random;
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  int checked = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const SweepSize size{up_to(2) == 1,         2 * up_to(2), up_to(up_to(1500)),
                         up_to(up_to(100'000)), up_to(4),     up_to(2) == 1};
    const int hidden = 1 + up_to(up_to(8000)), gates = up_to(4);
    const TileSize tiled{size.backward,
                         false,
                         size.element_bytes,
                         gates,
                         hidden,
                         trial % 3 ? 0 : up_to(hidden - 1),
                         up_to(up_to(10'000)),
                         up_to(2)};
    for (const Chip& chip : {h100, a100, small}) {
      EXPECT(best_tile_plan(tiled, chip));
      for (const TilePlan& plan : tile_plans(tiled, chip)) check(plan, tiled, chip);
      for (const SweepPlan& plan : sweep_plans(size, chip)) check(plan, size, chip), ++checked;
    }
  }
  EXPECT(checked > 10'000);

  // The limits that the manual states.
  for (int hidden = 1; hidden <= 1408; ++hidden) {
    for (bool backward : {false, true}) {
      EXPECT(best_sweep_plan({backward, 2, hidden, 1, 1}, h100));
      EXPECT(best_sweep_plan({backward, 4, hidden, 1, 1}, h100).has_value() == (hidden <= 1056));
    }
  }
  EXPECT(!exchange_for(1409, 1, h100));
  EXPECT(!exchange_for(1 << 29, 1, h100));

  EXPECT(exchange_for(64, 128, h100) == Exchange::block);
  EXPECT(exchange_for(256, 4, h100) == Exchange::cluster);
  EXPECT(exchange_for(640, 4, h100) == Exchange::grid);
  EXPECT(exchange_for(256, 4, a100) == Exchange::grid);
  EXPECT(!exchange_for(256, 4, small));
  return failures;
}
