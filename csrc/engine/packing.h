// The packed order of a ragged batch: step by step, the longest sequences first, no padding.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/recurrent.h"

namespace unspool {

struct Packing {
  /// The sequence at each rank.
  std::vector<Index> order;
  /// Lengths by rank, without the empty sequences.
  std::vector<Index> lengths;
  /// The first row of each step, and then the number of rows.
  std::vector<Index> offsets;

  explicit Packing(const RnnProblem& p) : order(static_cast<std::size_t>(p.batch)) {
    const auto length = [&](Index b) { return p.lengths.empty() ? p.steps : p.lengths[b]; };
    std::iota(order.begin(), order.end(), 0);
    if (!p.lengths.empty()) {
      std::stable_sort(order.begin(), order.end(),
                       [&](Index a, Index b) { return length(a) > length(b); });
    }
    lengths.reserve(order.size());
    for (Index b : order) {
      if (length(b) > 0) lengths.push_back(length(b));
    }
    offsets.assign(static_cast<std::size_t>(p.steps) + 1, 0);
    Index live = sequences();
    for (Index t = 0; t < p.steps; ++t) {
      while (live > 0 && lengths[live - 1] <= t) --live;
      offsets[t + 1] = offsets[t] + live;
    }
  }

  /// Sequences that are not empty.
  Index sequences() const { return static_cast<Index>(lengths.size()); }
  Index longest() const { return lengths.front(); }
  Index rows() const { return offsets.back(); }
  /// Sequences that reach step `t`.
  Index active(Index t) const { return offsets[t + 1] - offsets[t]; }
};

}  // namespace unspool
