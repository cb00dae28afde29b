// What the plans for a time loop know of a GPU.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/anywhere.h"
#include "base/views.h"

namespace unspool::cuda {

/// How far the blocks of a group have to reach.
enum class Exchange { block, cluster, grid };

constexpr int largest_cluster = 16;
/// Shared memory and mailboxes are counted in packets of this many bytes.
constexpr int packet_bytes = 16;

struct Chip {
  int multiprocessors, shared_bytes;
  /// Whether a launch can require that all its blocks are resident.
  bool cooperative;
  /// How many clusters of each size run at once. Zero if there are none of that size.
  std::array<int, largest_cluster + 1> clusters;

  /// Groups of so many blocks that run at once, each block on a multiprocessor of its own.
  int resident(Exchange exchange, int blocks) const {
    if (exchange == Exchange::cluster) return blocks <= largest_cluster ? clusters[blocks] : 0;
    return exchange == Exchange::grid && !cooperative ? 0 : multiprocessors / blocks;
  }
};

/// The amounts of work that a step's time is taken to be linear in. Nothing is timed, so on one
/// kind of GPU a problem always gets the same plan, and the same bits.
using Loads = std::array<double, 14>;

constexpr int parts(int whole, int part) { return (whole + part - 1) / part; }

template <class Plan, class Cost>
std::optional<Plan> cheapest(const std::vector<Plan>& plans, Cost cost) {
  std::optional<Plan> best;
  double least = 0;
  for (const Plan& plan : plans) {
    if (const double own = cost(plan); !best || own < least) best = plan, least = own;
  }
  return best;
}

}  // namespace unspool::cuda
