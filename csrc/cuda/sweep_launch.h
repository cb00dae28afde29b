// What the kernels of a sweep are given.
#pragma once

#include "cuda/arithmetic.h"
#include "cuda/group_launch.h"
#include "cuda/layer_args.h"
#include "cuda/sweep_plan.h"

namespace unspool::cuda {

/// Its arrays have fewer than 2^31 elements. What one layer of a stack passes to another starts
/// with all bits set, which no number that is passed has.
struct SweepArgs : LayerArgs {
  SweepPlan plan;
  bool backward;
  void* mailbox;
  int first_group;
};

/// A sweep has room for four values, which one gate would waste, and it has no norms.
constexpr bool has_sweep(const cells::Shape& shape) { return shape.gates > 1 && !shape.normalised; }

using SweepKernel = void (*)(SweepArgs);

/// Each arithmetic is compiled apart, since they take long.
template <Arithmetic arithmetic>
SweepKernel forward_sweep(Cell cell, Exchange exchange);
template <Arithmetic arithmetic>
SweepKernel backward_sweep(Cell cell, Exchange exchange);

}  // namespace unspool::cuda
