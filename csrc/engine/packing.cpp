#include "engine/packing.h"

#include <algorithm>
#include <numeric>

namespace unspool {

Packing::Packing(const RnnProblem& p) : batch_(p.batch), directions_(p.directions) {
  p.ragged() ? cut(p) : lengths.assign(p.batch, p.steps);
  offsets.assign(p.steps + 1, 0);
  Index live = pieces();
  for (Index t = 0; t < p.steps; ++t) {
    while (live > 0 && lengths[live - 1] <= t) --live;
    offsets[t + 1] = offsets[t] + live;
  }
  if (p.ragged()) at_.offsets = append(offsets);
}

void Packing::cut(const RnnProblem& p) {
  // An empty sequence gets an empty piece here, whose rank lies past every step's rows.
  std::vector<Index> firsts{0}, starts, sizes;
  std::vector<bool> discards(p.batch);
  auto reset = p.resets.begin();
  for (Index b = 0; b < p.batch; ++b) {
    starts.push_back(0);
    for (; reset != p.resets.end() && reset->sequence == b; ++reset) {
      if (reset->step == 0) {
        discards[b] = true;
      } else {
        sizes.push_back(reset->step - starts.back());
        starts.push_back(reset->step);
      }
    }
    sizes.push_back(p.length(b) - starts.back());
    firsts.push_back(static_cast<Index>(starts.size()));
  }

  std::vector<Index> order(sizes.size()), ranks(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return sizes[a] > sizes[b]; });
  for (std::size_t rank = 0; rank < order.size(); ++rank) {
    ranks[order[rank]] = static_cast<Index>(rank);
    if (sizes[order[rank]] > 0) lengths.push_back(sizes[order[rank]]);
  }

  std::vector<Index> initial(p.directions * p.batch, padding_row), final = initial;
  for (Index b = 0; b < p.batch; ++b) {
    if (p.length(b) == 0) continue;
    const Index first = ranks[firsts[b]], last = ranks[firsts[b + 1] - 1];
    initial[b] = discards[b] ? discarded_row : first;
    final[b] = last;
    if (p.directions == 1) continue;
    initial[p.batch + b] = last;
    final[p.batch + b] = first;
  }
  at_ = {append(firsts), append(starts), append(ranks), 0, append(initial), append(final)};
}

Index Packing::append(const std::vector<Index>& table) {
  tables.insert(tables.end(), table.begin(), table.end());
  return static_cast<Index>(tables.size() - table.size());
}

}  // namespace unspool
