// The outline of a sweep, and what else its two passes share. `sweep_plan.h` describes them.
#pragma once

#include "cells/cells.h"
#include "cells/step.h"
#include "cuda/cell_math.cuh"
#include "cuda/sweep_cursor.cuh"
#include "cuda/sweep_exchange.cuh"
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

/// Whether any lane lacks a value that it `needs`. A warp must wait as a whole: if it fell apart,
/// each part would also wait for the other's loads.
template <class Bits>
__device__ bool any_blank(Bits bits, bool needs = true) {
  return __any_sync(whole_warp, needs && bits == static_cast<Bits>(~0u));
}

/// Some warps hold the weights and multiply, and the others apply the gates. Each `Pass` says how.
template <class Pass, Exchange exchange>
__global__ void __launch_bounds__(sweep_threads, 1) sweep(const UNSPOOL_IN_PLACE SweepArgs args) {
  if constexpr (is_compiled(exchange)) {
    const SweepPlan& plan = args.plan;
    const typename Pass::template Group<exchange> group(args);
    if (multiplies(plan)) {
      Staged staged;
      Pass::stage(staged, args);
      with_constant<shape_count(Pass::backward)>(plan.shape, [&](auto shape) {
        constexpr Fragments fragments = fragments_of(Pass::backward, shape());
        Pass::template multiply<fragments.tiles, fragments.depth>(args, group, staged);
      });
    } else if (exchange == Exchange::grid || !plan.fused) {
      with_constant<most_cells_a_thread>(plan.cells_a_thread - 1, [&](auto last) {
        Pass::template apply_gates<last() + 1, false>(args, group);
      });
    } else if constexpr (exchange != Exchange::grid) {
      with_constant<most_fused_cells>(plan.cells_a_thread - 1, [&](auto last) {
        Pass::template apply_gates<last() + 1, true>(args, group);
      });
    }
    group.close();
  }
}

/// Null for a cell that has no sweep.
template <template <Arithmetic, class> class Pass, Arithmetic arithmetic, int number = 0>
SweepKernel find_sweep(Cell cell, Exchange exchange) {
  using Equations = cells::Equations<Cell{number}, QuickMath>;
  if constexpr (has_sweep(Equations::shape)) {
    using Own = Pass<arithmetic, Equations>;
    constexpr SweepKernel kernels[] = {sweep<Own, Exchange::block>, sweep<Own, Exchange::cluster>,
                                       sweep<Own, Exchange::grid>};
    if (cell == Cell{number}) return kernels[static_cast<int>(exchange)];
  }
  if constexpr (number + 1 < cells::count<>) {
    return find_sweep<Pass, arithmetic, number + 1>(cell, exchange);
  } else {
    return nullptr;
  }
}

}  // namespace unspool::cuda
