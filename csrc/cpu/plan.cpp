#include "cpu/plan.h"

#include <unistd.h>

#include <cmath>
#include <utility>

#include "cells/normalised.h"
#include "cpu/product.h"

namespace unspool::cpu {
namespace {

// Rough costs in cycles, which only have to order the plans. A team may have to be woken.
constexpr double team_start = 50000, barrier_base = 800, barrier_each = 40, cell_vector = 80;
// Bytes a cycle, from a core's own cache and from beyond it.
constexpr double near_rate = 24, far_rate = 8;

double real(Index value) { return static_cast<double>(value); }

double lanes_of(DType dtype) { return real(kernels<float>().lanes * 4 / width_of(dtype)); }

/// How much of a core's cache the weights can count on. Two threads may share it.
double room_for_weights() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return real(bytes / 2);
#endif
  return 1 << 19;
}

}  // namespace

Plan::Plan(const RnnProblem& p, Index layer, bool backward, Index threads)
    : grain(64 / width_of(p.dtype)) {
  const Index input = backward ? 0 : p.input_of(layer);
  divide(p, 1, 1, 1);
  Plan trial = *this;
  double least = cycles(p, input);
  // A norm needs all the units of a sequence.
  const Index most_members = p.shape().normalised ? 1 : ceil_div(p.hidden, grain);
  for (Index at_once = 1; at_once <= p.directions && least > team_start; ++at_once) {
    const Index each = threads / at_once;
    for (Index across = 1; across <= std::min(each, most_members); ++across) {
      trial.divide(p, at_once, std::min(each / across, p.batch), across);
      if (const double cost = trial.cycles(p, input); cost < least) least = cost, *this = trial;
    }
  }
  lay_out(p, input, backward);
}

void Plan::divide(const RnnProblem& p, Index at_once, Index parts, Index across) {
  directions = at_once, groups = parts, members = across;
  const auto share = [&](Index all) {
    return std::min(all, round_up(ceil_div(all, across), grain));
  };
  units = share(p.hidden), states = share(p.state());
  batch = ceil_div(p.batch, parts);
}

/// The bands are packed, which takes some steps to repay. A small layer has too few to gain.
bool Plan::goes_by_bands(const RnnProblem& p) const {
  return members == 1 && batch <= banded_rows && !p.projection && !p.ragged() && p.hidden > 128 &&
         p.steps >= 32 && !p.shape().normalised;
}

double Plan::cycles(const RnnProblem& p, Index input) const {
  const double bytes = real(width_of(p.dtype)), rows = real(batch), lanes = lanes_of(p.dtype);
  const double recurrent = real(p.gates() * units * p.state() + p.projection * p.hidden / members);
  const double weights = recurrent + real(p.gates() * units * input);
  const double far = std::max(0.0, 1 - room_for_weights() / (recurrent * bytes));
  double reading = recurrent * bytes * (far / far_rate + (1 - far) / near_rate);
  // Bands read a little over half, but nothing that the last step left in the cache.
  if (input && goes_by_bands(p)) reading = 0.6 * recurrent * bytes / (far ? far_rate : near_rate);
  const double product = rows * recurrent / (2 * lanes);
  // Reading the weights overlaps with the product, but not wholly.
  double step = std::max(reading, product) + std::min(reading, product) / 2 +
                rows * (weights - recurrent) / (2 * lanes) +
                rows * real(units) / lanes * cell_vector;
  if (members > 1) {
    // Each member reads what all wrote: h forward, and the gates' gradients backward.
    const double exchanged = rows * real(input ? p.state() : p.gates() * p.hidden) * bytes;
    step += (barrier_base + barrier_each * real(members)) * (p.projection ? 2 : 1) +
            exchanged / far_rate;
  }
  step += rows * real(input) * bytes / far_rate;
  const double once = weights * bytes / far_rate + (workers() > 1 ? team_start : 0);
  return real(p.directions / directions) * (real(p.steps) * step + once);
}

/// Of a transposed factor that meets `rows` rows at a time. Costs are in cycles for each weight.
bool Plan::repays_packing(const RnnProblem& p, Index rows, Index depth, Index width) const {
  const double n = real(rows), lanes = lanes_of(p.dtype);
  const double products = real(ceil_div(p.steps * p.batch, rows * groups));
  // Dot products end in sums across lanes. Turning transposes twice, and wastes the spare lanes.
  const double extra = rows <= few_rows
                           ? n * (4 / real(depth) + (rows > 4 ? 0.01 : 0.003))
                           : 0.15 + n * (0.5 / real(depth) + 0.5 / real(width) + 0.003) +
                                 (std::ceil(n / lanes) - n / lanes) / 2;
  const bool stays_near = real(depth * width * width_of(p.dtype)) < room_for_weights();
  return products > 2 && products * real(groups) * extra > (stays_near ? 0.8 : 2.5);
}

void Plan::lay_out(const RnnProblem& p, Index input, bool backward) {
  const auto wide = [&](Index width) {
    return grain == 16 ? padded<float>(width) : padded<double>(width);
  };
  const auto add = [](Index& total, Index count, Index stride) {
    return Place{std::exchange(total, total + count * stride), stride};
  };
  const auto panels = [&](bool wanted, Index depth, Index width) {
    return wanted ? add(scratch, directions * members, depth * wide(width)) : Place{};
  };
  // Resets cut the sequences into pieces, which run side by side.
  const Index rows = p.steps * batch, columns = p.gates() * units;
  batch = std::min(ceil_div(p.batch + static_cast<Index>(p.resets.size()), groups), block_size);
  Index each = 0;
  if (backward) {
    const bool pack = rows > 2 * batch;
    recurrent_panels = panels(pack, p.gates() * p.hidden, states);
    projection_panels = panels(pack && p.projection, p.projection, units);
    dh = add(each, batch, wide(states));
    d_cell = p.projection ? add(each, batch, wide(units)) : dh;
  } else {
    // Enough rows to repay reading the weights, and few enough that their sums stay in the cache.
    const bool fits = real(columns * (input + p.state()) * width_of(p.dtype)) < room_for_weights();
    chunk = std::min(rows, std::max(batch, fits ? 48 : block_size));
    const auto transposed = [&](Index at_a_time, Index depth, Index width) {
      const bool pack = repays_packing(p, at_a_time, depth, width);
      if (!pack && at_a_time > few_rows) {
        turned.stride = std::max(turned.stride, depth * wide(std::min(at_a_time, turned_rows)));
      }
      return panels(pack, depth, width);
    };
    input_panels = transposed(chunk, input, columns);
    band = goes_by_bands(p) ? (p.hidden < 512 ? 3 : 6) * grain : 0;
    recurrent_panels = band ? panels(true, p.hidden * ceil_div(p.hidden, band), p.gates() * band)
                            : transposed(batch, p.state(), columns);
    if (p.projection) projection_panels = transposed(batch, p.hidden, states);
    turned = add(each, 1, turned.stride);
    if (p.projection) unprojected = add(scratch, directions * groups * batch, wide(p.hidden));
    input_sums = add(each, chunk, wide(columns));
    recurrent_sums = add(each, band ? 2 * batch : batch, wide(columns));
  }
  if (const Index norms = p.shape().norms()) {
    norm_scratch = add(each, cells::most_unit_numbers, wide(units));
    if (backward) norm_gradients = add(each, 1, wide(2 * norms * units));
  }
  carried = add(each, batch, wide(units));
  own = add(scratch, workers(), each);
}

}  // namespace unspool::cpu
