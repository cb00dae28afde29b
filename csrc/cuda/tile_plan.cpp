#include "cuda/tile_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace unspool::cuda {
namespace {

/// Forward and backward. From an H200, by tests/benchmarks/fit_plans.py.
constexpr Loads tile_nanoseconds[2] = {
    {375, 843, 1.59e+03, 1.99, 713, 192, 20.3, 123, 0.00715, 211, 262, 0.787, 1.61e+03, 19.6},
    {64.9, 562, 1.41e+03, 2.36, 1.01e+03, 190, 21.9, 101, 0.00588, 420, 293, 0.582, 2.68e+03, 21}};

/// A product, in tiles of columns and in runs of depth.
struct Extent {
  int tiles, runs;
};

Extent extent(const TileSize& s, int units, int gates, int depth) {
  const Extent forward{parts(gates * parts(units, gate_units) * gate_units, tile_columns),
                       parts(depth * s.element_bytes, run_bytes)};
  const Extent backward{parts(depth, tile_columns),
                        parts(gates * units * s.element_bytes, run_bytes)};
  return s.backward ? backward : forward;
}

Tiling tiling(Extent whole, int bands, int outer, int inner) {
  const int tiles = parts(whole.tiles, bands);
  return {parts(whole.tiles, tiles), tiles, outer, inner, parts(whole.runs, outer * inner), 0};
}

/// A projection is the smaller product. It gets as many short slices as there are warps for.
Tiling projecting_tiling(const TileSize& size, const TilePlan& plan) {
  const Extent whole = extent(size, size.projection, 1, size.hidden);
  const int bands = std::min(whole.tiles, plan.blocks);
  const int spare =
      plan.blocks * plan.threads / 32 / parts(plan.rows, tile_sequences) / whole.tiles;
  const int terms = std::clamp(std::min(spare, whole.runs / 3), 1, 16);
  const int outer = std::min(terms, plan.blocks / bands);
  return tiling(whole, bands, outer, terms / outer);
}

/// Fills in what follows from the groups, the teams and the recurrent product's tiling.
void complete(TilePlan& plan, const TileSize& size, const Chip& chip) {
  plan.blocks = plan.recurrent.blocks();
  plan.projecting = size.projection ? projecting_tiling(size, plan) : Tiling{};
  const int columns = plan.recurrent.tiles * tile_columns, gates = size.backward ? 1 : size.gates;
  const bool keeps = plan.recurrent.outer == 1 && columns % (gates * gate_units) == 0;
  plan.own_units = keeps && !size.projection && !size.normalised ? columns / gates : 0;

  const Index room = (chip.shared_bytes / packet_bytes - norm_packets) / run_packets;
  const auto runs = [](const Tiling& t) { return Index{t.parts()} * t.runs; };
  const Index all = runs(plan.recurrent) + runs(plan.projecting);
  for (Tiling* t : {&plan.recurrent, &plan.projecting}) {
    t->held = static_cast<int>(t->runs * std::min(room, all) / all);
  }
  plan.shared_bytes = packet_bytes * (norm_packets + plan.recurrent.held_packets() +
                                      plan.projecting.held_packets());
}

/// Calls `visit(count)` for a choice of the ways to cut `whole` into at most `most` parts, of which
/// none is empty.
template <class Visit>
void each_cut(int whole, int most, Visit visit) {
  for (int count = std::min(whole, most); count > 0; count = count * 2 / 3) {
    visit(count = parts(whole, parts(whole, count)));
  }
}

void add_product(Loads& loads, const Tiling& t, const TilePlan& plan, const TileSize& size) {
  const double tasks = static_cast<double>(parts(plan.rows, tile_sequences)) * t.parts();
  const double rounds = std::ceil(tasks / (plan.threads / 32));
  const double rows = plan.teams * plan.rows, streamed = t.runs - t.held;
  loads[4] += rounds;
  loads[5] += rounds * t.runs;
  loads[6] += plan.teams * tasks * t.runs * (plan.rows > 16 ? 1 : 0.5);
  loads[7] += rounds * streamed;
  // The bytes that pass between a multiprocessor and the cache.
  loads[8] += rows * t.inner * t.runs * run_bytes +
              2 * rows * t.parts() * tile_columns * size.element_bytes;
  loads[13] += plan.teams * tasks * streamed;
}

}  // namespace

int TileSize::pack() const {
  const bool fits = !normalised || hidden <= 4 * loop_threads;
  return element_bytes <= 4 && hidden % 4 == 0 && projection % 4 == 0 && fits ? 4 : 1;
}

std::vector<TilePlan> tile_plans(const TileSize& size, const Chip& chip) {
  std::vector<TilePlan> plans;
  const Extent whole =
      extent(size, size.hidden, size.gates, size.projection ? size.projection : size.hidden);
  const int room = chip.multiprocessors / size.directions;
  TilePlan plan{};
  const auto add = [&](int bands, int outer, int inner) {
    plan.recurrent = tiling(whole, bands, outer, inner);
    if ((plan.recurrent.terms() - 1) * plan.recurrent.runs >= whole.runs) return;
    // The terms are counted in 32 bits.
    if (Index{outer} * inner * whole.tiles * tile_columns * size.batch > 1 << 29) return;
    complete(plan, size, chip);
    for (Exchange exchange : {Exchange::block, Exchange::cluster, Exchange::grid}) {
      plan.exchange = exchange;
      // A cluster's barrier is for all its threads.
      if ((exchange == Exchange::block) != (plan.blocks == 1) ||
          (exchange == Exchange::cluster && plan.teams > 1))
        continue;
      if (plan.groups <= chip.resident(exchange, plan.blocks)) plans.push_back(plan);
    }
  };
  for (int shares = 1; shares <= std::min(room, size.batch);
       shares = std::min(2 * shares, std::max(room, shares + 1))) {
    for (int teams : {1, 2, 4}) {
      plan.teams = teams, plan.threads = loop_threads / teams;
      plan.rows = parts(size.batch, shares * teams);
      plan.groups = size.directions * parts(size.batch, plan.rows * teams);
      if (teams > 1 && (size.normalised || plan.rows <= 8)) continue;
      each_cut(whole.tiles, room / shares, [&](int bands) {
        each_cut(whole.runs, room / shares / bands, [&](int outer) {
          for (int inner : {1, 2, 3, 4, 6, 12}) add(bands, outer, inner);
        });
      });
    }
  }
  return plans;
}

Loads step_loads(const TilePlan& plan, const TileSize& size) {
  Loads loads{};
  const int turns = size.projection ? 4 : 2, far = turns - (plan.own_units > 0);
  loads[0] = turns - far;
  loads[static_cast<int>(plan.exchange)] += far;
  loads[3] = plan.exchange == Exchange::grid ? far * plan.blocks : 0;
  add_product(loads, plan.recurrent, plan, size);
  if (size.projection) add_product(loads, plan.projecting, plan, size);

  const auto add_cells = [&](int columns, const Tiling& source, int gates) {
    const int packs = columns / size.pack();
    const double own = plan.own_units ? plan.own_units / size.pack() : 1.0 * packs / plan.blocks;
    double rounds = std::ceil(own * plan.rows / plan.threads);
    if (size.normalised) {
      const int width = norm_threads(packs, plan.threads);
      rounds = 1.0 * parts(plan.rows, plan.threads / width * plan.blocks) * parts(packs, width);
      loads[12] += rounds;
    }
    loads[9] += rounds;
    loads[10] += rounds * (source.terms() - 1) * gates * size.element_bytes / 16;
    loads[11] += own * plan.rows * plan.teams * (size.pack() + 1);
  };
  // Going back, it is the output that reads the recurrent product.
  const bool crossed = size.backward && size.projection;
  add_cells(size.hidden, crossed ? plan.projecting : plan.recurrent,
            size.backward ? 1 : size.gates);
  if (size.projection) add_cells(size.projection, crossed ? plan.recurrent : plan.projecting, 1);
  return loads;
}

double step_cost(const TilePlan& plan, const TileSize& size) {
  const Loads loads = step_loads(plan, size);
  return std::inner_product(loads.begin(), loads.end(), tile_nanoseconds[size.backward].begin(),
                            0.0);
}

std::optional<TilePlan> best_tile_plan(const TileSize& size, const Chip& chip) {
  return cheapest(tile_plans(size, chip),
                  [&](const TilePlan& plan) { return step_cost(plan, size); });
}

}  // namespace unspool::cuda
