// What the forward and the backward sweep share. `sweep_plan.h` describes them.
#pragma once

#include "cuda/sweep_exchange.cuh"
#include "cuda/sweep_place.cuh"
#include "cuda/sweep_weights.cuh"

namespace unspool::cuda {

#if __CUDA_ARCH__ >= 900
constexpr bool is_compiled(Exchange exchange) {
  return toolkit_has_clusters || exchange != Exchange::cluster;
}
#elif __CUDA_ARCH__ >= 800
constexpr bool is_compiled(Exchange exchange) { return exchange != Exchange::cluster; }
#else
constexpr bool is_compiled(Exchange) { return false; }
#endif

template <Cell cell>
constexpr int gate_count = cell == Cell::lstm ? 4 : 3;

/// A cell loads its inputs a step before it needs them, and calls them into the cache earlier.
constexpr int prefetch_steps = 6;

/// Packets that a thread with so many cells has registers for.
template <int cells>
constexpr int packets_in_flight = cells <= 2 ? 12 : 8;

/// Calls `run` with `value`, which is below `end`, as a constant.
template <int end, class Run>
__device__ __forceinline__ void with_constant(int value, Run run) {
  if constexpr (end > 1) {
    if (value != end - 1) return with_constant<end - 1>(value, run);
  }
  run(std::integral_constant<int, end - 1>());
}

template <class Item, int count, class Run>
__device__ __forceinline__ void for_all(Item (&items)[count], Run run) {
#pragma unroll
  for (Item& item : items) run(item);
}

/// Asking one lane lets the compiler know that the warp does not diverge.
__device__ inline bool multiplies(const SweepPlan& plan) {
  return static_cast<int>(__shfl_sync(whole_warp, threadIdx.x, 0, 32)) < plan.product_threads;
}

template <int count, class Value>
__device__ __forceinline__ Value tree_sum(const Value* values) {
  if constexpr (count == 1) {
    return *values;
  } else {
    return tree_sum<count / 2>(values) + tree_sum<count / 2>(values + count / 2);
  }
}

/// Each cell's sum of `terms` values that lie `stride` apart. So many are loaded `together`.
template <int together, class Value, int cells>
__device__ __forceinline__ void add_terms(Value (&sums)[cells], const Value* values,
                                          const int (&firsts)[cells], int terms, int stride) {
  const auto batch = [&](int cell, int first) {
    Value loaded[together] = {};
#pragma unroll
    for (int i = 0; i < together; ++i) {
      if (i == 0 || first + i < terms) loaded[i] = (values + (first + i) * stride)[firsts[cell]];
    }
    return tree_sum<together>(loaded);
  };
#pragma unroll
  for (int cell = 0; cell < cells; ++cell) sums[cell] = batch(cell, 0);
#pragma unroll 1
  for (int first = together; first < terms; first += together) {
#pragma unroll
    for (int cell = 0; cell < cells; ++cell) sums[cell] = sums[cell] + batch(cell, first);
  }
}

__device__ inline float quick_sigmoid(float x) { return reciprocal(1 + power_of_two(-log2_e * x)); }

/// The general form cancels near zero.
__device__ inline float quick_tanh(float x) {
  const float general = fmaf(-2, reciprocal(1 + power_of_two(2 * log2_e * x)), 1);
  return fabsf(x) < 0.008f ? x : general;
}

/// `Family<cell, exchange>::kernel()`, by values that are known at run time.
template <template <Cell, Exchange> class Family>
SweepKernel find_kernel(Cell cell, Exchange exchange) {
  const auto of = [&](auto constant) {
    constexpr Cell known = constant();
    return exchange == Exchange::block     ? Family<known, Exchange::block>::kernel()
           : exchange == Exchange::cluster ? Family<known, Exchange::cluster>::kernel()
                                           : Family<known, Exchange::grid>::kernel();
  };
  return cell == Cell::lstm ? of(std::integral_constant<Cell, Cell::lstm>())
                            : of(std::integral_constant<Cell, Cell::gru>());
}

}  // namespace unspool::cuda
