#include "core/tuner.h"

#include <algorithm>

namespace unspool {
namespace {

// A probe overstates the set-up cost of persistent kernels, so it may only drop the hopeless.
constexpr double probe_slack = 4;
constexpr double whole_slack = 2;
constexpr int rounds = 3;
// Short calls are timed in batches, so that waiting for the device does not decide the result.
constexpr double batch_seconds = 1e-3;
constexpr double max_repeats = 20;

struct Entry {
  int candidate;
  double seconds;
};

class Contest {
 public:
  Contest(int candidates, const Timer& time) : time_(time) {
    for (int candidate = 0; candidate < candidates; ++candidate) field_.push_back({candidate, 0});
  }

  /// The first run pays for plans, compilation and allocations, so only later ones count.
  void open(Extent extent) {
    run([&](Entry& entry) {
      const auto first = time_(entry.candidate, extent, 1);
      const auto second = first ? time_(entry.candidate, extent, 1) : first;
      if (second) entry.seconds = std::min(*first, *second);
      return second.has_value();
    });
  }

  void round() {
    run([&](Entry& entry) {
      const double repeats = std::clamp(batch_seconds / entry.seconds, 1.0, max_repeats);
      const auto seconds = time_(entry.candidate, Extent::whole, static_cast<int>(repeats));
      if (seconds) entry.seconds = std::min(entry.seconds, *seconds);
      return seconds.has_value();
    });
  }

  void cut(double slack) {
    while (!field_.empty() && field_.back().seconds > slack * field_.front().seconds) {
      behind_.insert(behind_.begin(), field_.back());
      field_.pop_back();
    }
  }

  bool undecided() const { return field_.size() > 1; }

  std::vector<int> ranking() const {
    std::vector<int> order;
    for (const auto* group : {&field_, &behind_}) {
      for (const Entry& entry : *group) order.push_back(entry.candidate);
    }
    return order;
  }

 private:
  template <class Measure>
  void run(Measure measure) {
    std::vector<Entry> able;
    for (Entry entry : field_) {
      if (measure(entry)) able.push_back(entry);
    }
    std::stable_sort(able.begin(), able.end(),
                     [](Entry a, Entry b) { return a.seconds < b.seconds; });
    field_ = able;
  }

  const Timer& time_;
  std::vector<Entry> field_, behind_;
};

}  // namespace

std::vector<int> rank_by_time(int candidates, bool probe, const Timer& time) {
  Contest contest(candidates, time);
  if (probe) {
    contest.open(Extent::probe);
    contest.cut(probe_slack);
  }
  if (contest.undecided()) contest.open(Extent::whole);
  for (int round = 0; round < rounds && contest.undecided(); ++round) {
    contest.round();
    contest.cut(whole_slack);
  }
  return contest.ranking();
}

}  // namespace unspool
