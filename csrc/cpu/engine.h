// The cpu engine: our own matrix products and vectorised loops, on OpenMP's threads.
#pragma once

#include <sys/mman.h>

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool::cpu {

const RnnEngine& rnn_engine();
const AttentionEngine& attention_engine();

inline Refusal refuse_dtype(DType dtype) {
  if (dtype == DType::float32 || dtype == DType::float64) return {};
  return "it takes float32 or float64";
}

/// Asks for huge pages under a large buffer, as NumPy does. The allocator maps it anew for each
/// call, and its page faults could take longer than the arithmetic.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index page = 2 << 20;
  if (bytes < 2 * page) return;
  const auto skipped = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(memory) % page);
  madvise(advance(memory, skipped), (bytes - skipped) / page * page, MADV_HUGEPAGE);
#endif
}

/// Scratch memory that begins on a cache line.
template <class T>
T* take_aligned(Workspace& workspace, Index count) {
  T* memory = workspace.take<T>(count + 64 / sizeof(T));
  prefer_huge_pages(memory, count * sizeof(T));
  return memory + -reinterpret_cast<std::uintptr_t>(memory) % 64 / sizeof(T);
}

/// Calls `run` with a float or a double.
template <class Run>
auto with_real(DType dtype, Run run) {
  return dtype == DType::float32 ? run(float{}) : run(double{});
}

}  // namespace unspool::cpu
