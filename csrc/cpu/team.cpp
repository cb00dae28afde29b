#include "cpu/team.h"

#ifdef _OPENMP
#include <pthread.h>
#endif

namespace unspool::cpu {

#ifdef _OPENMP

namespace {

// About two microseconds of a core, which is what a barrier can cost.
constexpr double work_a_thread = 65536;
// OpenBLAS has buffers for no more callers than this.
constexpr int most_threads = 64;

// OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
bool forked = false;
[[maybe_unused]] const int watching = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int threads_for(double work) {
  const double available = forked ? 1 : std::min(omp_get_max_threads(), most_threads);
  return static_cast<int>(std::clamp(work / work_a_thread, 1.0, available));
}

#else

int threads_for(double) { return 1; }

#endif

}  // namespace unspool::cpu
