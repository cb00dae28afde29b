// Threads, from OpenMP where the compiler has it. PyTorch's come from there too, so the two share
// one pool, and neither's threads spin while the other's work.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>

#include "base/views.h"

namespace unspool::cpu {

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

/// Part `index` of `parts` even parts of `total`, cut at multiples of `grain`.
inline Range part_of(Index total, Index parts, Index index, Index grain = 1) {
  const Index grains = ceil_div(total, grain);
  return {std::min(total, grains * index / parts * grain),
          std::min(total, grains * (index + 1) / parts * grain)};
}

/// One of the threads that run a task together.
class Thread {
 public:
  /// How often a thread has come to a barrier. Only it writes this, so arrivals do not contend.
  struct alignas(128) Arrivals {
    std::atomic<Index> count{0};
  };

  Thread(Index index, Arrivals* all) : index(index), all_(all) {}

  /// A barrier for some threads, this one among them. They must have been to equally many.
  void wait_for(Range threads) const;

  const Index index;

 private:
  Arrivals* all_;
};

class Team {
 public:
  /// Zero leaves the number of threads to OpenMP.
  explicit Team(int threads);

  Index size() const { return size_; }
  /// How many threads are worth waking for `work` multiply-adds.
  Index worth(double work) const;

  /// Runs `body` on `workers` threads at once. It must not throw, so it must not allocate.
  void run(Index workers, const std::function<void(Thread)>& body) const;

 private:
  int size_ = 1;
};

}  // namespace unspool::cpu
