// The kernel of the tiled and the stepwise loop, for the type that UNSPOOL_DTYPE names.
#include "cells/cells.h"
#include "cuda/loop_backward.cuh"
#include "cuda/loop_forward.cuh"
#include "cuda/loop_product.cuh"

namespace unspool::cuda {
namespace {

constexpr DType dtype = DType::UNSPOOL_DTYPE;
using Products = TileProduct<dtype == DType::float16    ? Arithmetic::float16
                             : dtype == DType::bfloat16 ? Arithmetic::bfloat16
                                                        : Arithmetic::tf32>;
constexpr bool can_tile = dtype != DType::float64;

template <class Turns>
__global__ void __launch_bounds__(loop_threads, 1)
    take_turns(const UNSPOOL_IN_PLACE LoopArgs args) {
  Team team(args);
  if (can_tile && args.tiled) {
    const LayerOf<const void*>& weights = args.slots[team.direction].weights;
#pragma unroll 1
    for (int projecting = 0; projecting < 2; ++projecting) {
      Products(args, team, projecting).load(projecting ? weights.weight_hr : weights.weight_hh);
    }
    __syncthreads();
  }
  if (team.rows <= 0) return;
#pragma unroll 1
  for (Turn turn = args.first;; turn = turn.next(Turns::backward, args.last_phase)) {
    team.forget();
    const Turns turns(args, team, turn.step);
    if (turn.multiplies()) {
      if (can_tile) Products(args, team, turn.phase == Phase::projection).multiply(turn.step);
    } else if (turn.step < 0) {
      turns.ends();
    } else if (turn.phase == Phase::output) {
      turns.output();
    } else {
      cells::with_cell<typename Turns::Math>(
          args.cell, [&](auto equations) { turns.template cells<decltype(equations)>(); });
    }
    if (turn == args.last) return;
    team.wait(turn.multiplies() && args.plan.own_units);
  }
}

template <int pack>
LoopKernel kernel_of(bool backward) {
  return backward ? take_turns<BackwardTurns<dtype, pack>> : take_turns<ForwardTurns<dtype, pack>>;
}

}  // namespace

template <>
LoopKernel loop_kernel<dtype>(bool backward, int pack) {
  return pack == 1 ? kernel_of<1>(backward) : kernel_of<can_tile ? 4 : 1>(backward);
}

}  // namespace unspool::cuda
