// The threads that share some sequences in the tiled or the stepwise loop.
#pragma once

#include "cells/normalised.h"
#include "cuda/loop_args.h"
#include "cuda/signals.cuh"

namespace unspool::cuda {

/// The first of a pack of units, in one of a team's sequences.
struct Unit {
  int row, column;
};

class Team {
 public:
  __device__ explicit Team(const LoopArgs& args)
      : plan(args.plan),
        number(threadIdx.x / plan.threads),
        thread(threadIdx.x % plan.threads),
        block(blockIdx.x % plan.blocks),
        direction(blockIdx.x / plan.blocks % args.directions),
        first((blockIdx.x / plan.blocks / args.directions * plan.teams + number) * plan.rows),
        rows(min(plan.rows, args.batch - first)),
        directions_(args.directions),
        counters_(args.counters) {}

  /// Makes the compiler forget the numbers below. It would otherwise work out the addresses of
  /// every kind of turn before the loop, and run out of registers.
  __device__ void forget() {
    settle(thread), settle(block), settle(direction), settle(first), settle(rows);
  }

  /// For the block's own team, or for all that have these sequences.
  __device__ void wait(bool only_own) {
    if (!only_own && plan.exchange == Exchange::cluster) return sync_cluster();
    meet(number, plan.threads);
    if (only_own || plan.exchange == Exchange::block) return;
    goal_ += plan.blocks;
    if (thread == 0) {
      unsigned* counter =
          counters_ + (blockIdx.x / plan.blocks * plan.teams + number) * counter_stride;
      count_arrival(counter);
      while (static_cast<int>(arrivals(counter) - goal_) < 0) {
      }
    }
    meet(number, plan.threads);
  }

  /// Where its first sequence lies.
  __device__ Index start_in(const Planes& planes, int plane) const {
    return (plane * directions_ + direction) * planes.stride + Index{first} * planes.pitch;
  }

  /// Calls `run(unit)` for this thread's packs among so many columns.
  template <int pack, class Run>
  __device__ __forceinline__ void each_unit(int columns, Run run) const {
    const int skipped = block * plan.own_units;
    const int packs = (plan.own_units ? min(plan.own_units, columns - skipped) : columns) / pack;
    // Warps go to the blocks in turn, so that a few still use them all.
    const int start = plan.own_units ? thread : (thread / 32 * plan.blocks + block) * 32 + lane();
    const int stride = plan.own_units ? plan.threads : plan.blocks * plan.threads;
    const int more_rows = stride / packs, more_packs = stride % packs;
#pragma unroll 1
    for (int row = start / packs, i = start % packs; row < rows; row += more_rows) {
      run(Unit{row, skipped + i * pack});
      if ((i += more_packs) >= packs) i -= packs, ++row;
    }
  }

  const TilePlan& plan;
  /// This team in its block, this thread in its team, and this block in its group.
  int number, thread, block;
  int direction, first, rows;

 private:
  int directions_;
  unsigned* counters_;
  unsigned goal_ = 0;
};

/// The `Row` of cells/normalised.h: some warps of a team, which take one sequence at a time. A
/// thread holds one pack of four units in its registers, or else any number of single ones in
/// memory.
template <class E, int pack>
class NormalisedRow {
 public:
  using Real = typename E::V;
  using Held = cells::NormalisedUnit<E>;

  __device__ NormalisedRow(const LoopArgs& args, const Team& team)
      : args_(args),
        team_(team),
        width_(norm_threads(args.hidden / pack, team.plan.threads)),
        number_(team.thread / width_),
        column_(team.thread % width_ * pack) {}

  /// Calls `run(row)` for the sequences of these warps.
  template <class Run>
  __device__ __forceinline__ void each_sequence(Run run) {
    const int count = team_.plan.threads / width_, blocks = team_.plan.blocks;
    if (number_ >= count) return;
#pragma unroll 1
    for (int row = number_ * blocks + team_.block; row < team_.rows; row += count * blocks) {
      // Threads past the last unit go through the motions on these.
#pragma unroll
      for (int i = 0; i < pack; ++i) own_[i] = {};
      run(row);
    }
  }

  /// Calls `run(units, first column)` for each of this thread's packs.
  template <class Run>
  __device__ __forceinline__ void each_pack(Run run) {
    if constexpr (pack > 1) {
      if (column_ < args_.hidden) run(own_, column_);
    } else {
      const Index first = Index{blockIdx.x} * max(args_.hidden, loop_threads) + number_ * width_;
#pragma unroll 1
      for (int column = column_; column < args_.hidden; column += width_) {
        run(static_cast<Held*>(args_.units) + first + column, column);
      }
    }
  }

  template <class Run>
  __device__ __forceinline__ void each(Run run) {
    if constexpr (pack > 1) {
#pragma unroll
      for (int i = 0; i < pack; ++i) run(own_[i]);
    } else {
      each_pack([&](Held* unit, int) { run(*unit); });
    }
  }

  /// Every thread adds in the same order, and so gets the same bits.
  template <class Run>
  __device__ __forceinline__ cells::Pair<Real> mean(Run run) {
    cells::Pair<Real> sum{};
    const auto add = [&](cells::Pair<Real> term) {
      sum = {sum.first + term.first, sum.second + term.second};
    };
    each([&](const Held& unit) { add(run(unit)); });
    if (column_ >= args_.hidden) sum = {};
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
      add({__shfl_xor_sync(whole_warp, sum.first, distance),
           __shfl_xor_sync(whole_warp, sum.second, distance)});
    }
    if (width_ > 32) {
      // Two places in turn, so that one barrier is enough.
      odd_ = !odd_;
      auto* warps =
          reinterpret_cast<cells::Pair<Real>*>(shared_packets()) + odd_ * norm_packets / 2;
      if (lane() == 0) warps[team_.thread / 32] = sum;
      meet(1 + number_, width_);
      sum = {};
#pragma unroll 4
      for (int warp = 0; warp < width_ / 32; ++warp) add(warps[number_ * width_ / 32 + warp]);
    }
    return {sum.first * share_, sum.second * share_};
  }

  __device__ Real scale(Real variance) const {
    return rsqrt(variance + static_cast<Real>(args_.epsilon));
  }

 private:
  const LoopArgs& args_;
  const Team& team_;
  const int width_, number_, column_;
  const Real share_ = 1 / static_cast<Real>(args_.hidden);
  bool odd_ = false;
  Held own_[pack];
};

}  // namespace unspool::cuda
