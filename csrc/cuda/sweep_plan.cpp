#include "cuda/sweep_plan.h"

#include <algorithm>
#include <utility>

namespace unspool::cuda {
namespace {

/// Fills in what follows from the exchange, the shape, the units and the rows. False if it does
/// not fit.
bool complete(SweepPlan& plan, const SweepSize& size, const Chip& chip) {
  plan.fragments = fragments_of(size.backward, plan.shape);
  const auto [tiles, depth] = plan.fragments;
  const int all_units = plan.blocks * plan.units;
  const int columns = size.backward ? 4 * plan.units : size.fused ? all_units : size.hidden;
  const int sides = 1 + size.fused;
  plan.bands = size.backward ? sides * parts(all_units, 16 * tiles) : parts(plan.units, 4 * tiles);
  plan.slices = (size.backward ? 1 : sides) * parts(columns * size.element_bytes, 32 * depth);
  plan.product_threads = 32 * plan.bands * plan.slices;
  const int spare = sweep_threads - plan.product_threads, cells = plan.units * plan.rows;
  const int resident = chip.resident(plan.exchange, plan.blocks);
  plan.groups = size.slots * parts(size.batch, plan.rows);
  if (cells > spare * (size.fused ? most_fused_cells : most_cells_a_thread) || resident == 0)
    return false;
  // Layers wait for each other, so there must be room for all of them.
  if (size.fused && (plan.exchange == Exchange::grid || plan.groups > resident)) return false;
  plan.cells_a_thread = parts(cells, spare);
  // Across the grid they also fetch the packets, and so there are as many as can be.
  plan.cell_threads =
      plan.exchange == Exchange::grid ? spare : 32 * parts(cells, 32 * plan.cells_a_thread);

  plan.operand_packets = plan.rows * plan.slices * depth * 2;
  if (size.backward) {
    plan.terms = plan.blocks * plan.slices;
    plan.inbox_packets = sides * plan.terms * plan.term_packets();
    if (plan.exchange == Exchange::grid) {
      plan.terms = std::min(plan.terms, plan.cell_threads / plan.term_packets());
      if (plan.terms == 0) return false;
    }
    plan.sum_packets = sides * plan.terms * plan.term_packets();
  } else {
    plan.terms = plan.slices;
    plan.inbox_packets =
        sides * plan.rows * 4 * parts(all_units * size.element_bytes, 4 * packet_bytes);
    plan.operand_packets = std::max(plan.operand_packets, plan.inbox_packets);
    plan.sum_packets = plan.slices * plan.rows * (plan.units + 1);
  }
  // A cluster has one barrier fewer in a step, and so needs everything twice.
  const int copies = plan.exchange == Exchange::cluster ? 2 : 1;
  plan.shared_bytes =
      packet_bytes * (reserved_packets + copies * (plan.operand_packets + plan.sum_packets));
  const int most = plan.exchange == Exchange::grid ? resident : 65535;
  plan.groups_a_launch = parts(plan.groups, parts(plan.groups, most));
  return plan.shared_bytes <= chip.shared_bytes;
}

}  // namespace

std::vector<SweepPlan> sweep_plans(const SweepSize& size, const Chip& chip) {
  std::vector<SweepPlan> plans;
  if (size.hidden > chip.multiprocessors * sweep_threads) return plans;
  const int shapes = shape_count(size.backward);
  SweepPlan plan{};
  plan.fused = size.fused, plan.slots = size.slots;
  for (plan.units = 8; plan.units <= sweep_threads; plan.units += 8) {
    // Fewer units in as many blocks are always better, as are fewer rows in as many groups.
    const int blocks = parts(size.hidden, plan.units);
    if (blocks == std::exchange(plan.blocks, blocks)) continue;
    for (plan.rows = 1; plan.rows * plan.units <= sweep_threads * most_cells_a_thread;
         ++plan.rows) {
      if (plan.rows > 1 && parts(size.batch, plan.rows) == parts(size.batch, plan.rows - 1)) {
        continue;
      }
      for (Exchange exchange : {Exchange::block, Exchange::cluster, Exchange::grid}) {
        if ((exchange == Exchange::block) != (blocks == 1)) continue;
        plan.exchange = exchange;
        for (plan.shape = 0; plan.shape < shapes; ++plan.shape) {
          if (complete(plan, size, chip)) plans.push_back(plan);
        }
      }
    }
  }
  return plans;
}

Index mailbox_bytes(const SweepPlan& plan, bool backward, Index steps) {
  if (plan.exchange != Exchange::grid) return 0;
  const Index inboxes =
      backward ? std::min<Index>(steps, 2) * plan.blocks : std::min<Index>(steps, mailbox_ring);
  return inboxes * plan.groups_a_launch * plan.inbox_packets * packet_bytes;
}

}  // namespace unspool::cuda
