// Threads, from OpenMP where the compiler has it. OMP_NUM_THREADS sets their number.
#pragma once

#include <atomic>

#include "base/views.h"

#ifdef _OPENMP
#include <omp.h>
#endif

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

/// How many threads are worth waking for `work` multiply-adds between two barriers.
int threads_for(double work);

struct Member {
  int index, count;

  void barrier() const {
#ifdef _OPENMP
#pragma omp barrier
#endif
  }
};

/// Runs `body(Member)` on up to `threads` threads. It must not throw, so it must not allocate.
template <class Body>
void in_team([[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
  body(Member{omp_get_thread_num(), omp_get_num_threads()});
#else
  body(Member{0, 1});
#endif
}

/// Runs `body(task, thread)` for each task. Tasks may differ in cost.
template <class Body>
void share_tasks(Index tasks, int threads, Body body) {
  std::atomic<Index> next{0};
  in_team(threads, [&](Member me) {
    for (Index task = next++; task < tasks; task = next++) body(task, me.index);
  });
}

}  // namespace unspool::cpu
