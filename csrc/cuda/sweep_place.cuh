// Where a thread's cells lie in a layer's arrays, from step to step.
#pragma once

#include "cuda/sweep_launch.h"

namespace unspool::cuda {

__device__ inline int direction_of(const SweepArgs& args) {
  return (args.first_group + blockIdx.y) & (args.directions - 1);
}

__device__ inline LayerDirection own_direction(const SweepArgs& args) {
  return direction_of(args) ? args.each[1] : args.each[0];
}

/// The place of one of a thread's cells.
struct Seat {
  __device__ Seat(const SweepArgs& args, int number) {
    const SweepPlan& plan = args.plan;
    const int cell = number * plan.cell_threads + threadIdx.x - plan.product_threads;
    own_unit = cell % plan.units;
    own_row = cell / plan.units;
    unit = blockIdx.x * plan.units + own_unit;
    sequence = (args.first_group + blockIdx.y) / args.directions * plan.rows + own_row;
    exists = own_row < plan.rows && unit < args.hidden && sequence < args.batch;
    // The others go through the motions on a cell that does exist, and store nothing.
    unit = min(unit, args.hidden - 1);
    sequence = min(sequence, args.batch - 1);
    state = sequence * args.hidden + unit;
  }

  /// Within the block, and within the problem.
  int own_unit, own_row, unit, sequence;
  /// In an array of states.
  int state;
  bool exists;
};

/// An index into each kind of array: those with a value a gate, those with one a cell, and y.
struct Indices {
  int gates, single, y;
};

/// Where in time a sweep stands.
struct Clock {
  __device__ Clock(const SweepArgs& args, bool descending, int gates)
      : left(args.steps),
        time(descending ? args.steps - 1 : 0),
        tick(descending ? -1 : 1),
        stride{tick * args.batch * gates * args.hidden, tick * args.batch * args.hidden,
               tick * args.step_stride} {}

  __device__ void advance() {
    --left;
    time += tick;
  }

  /// The present step counts as left.
  int left, time, tick;
  Indices stride;
};

/// Follows a cell through the steps.
class Track {
 public:
  __device__ void start(const SweepArgs& args, const Seat& seat, const Clock& clock, int gates) {
    const int direction = direction_of(args);
    const int row = (direction * args.steps + clock.time) * args.batch + seat.sequence;
    at_ = {row * gates * args.hidden + seat.unit, row * args.hidden + seat.unit,
           clock.time * args.step_stride + seat.sequence * args.batch_stride +
               direction * args.hidden + seat.unit};
    length_ = !seat.exists ? -1 : args.lengths ? args.lengths[seat.sequence] : args.steps;
    // The reverse direction is cut before the step that precedes a reset.
    first_bit_ = seat.sequence * (args.steps + 1) + direction;
  }

  __device__ Indices at(const Clock& clock, int ahead = 0) const {
    return {at_.gates + ahead * clock.stride.gates, at_.single + ahead * clock.stride.single,
            at_.y + ahead * clock.stride.y};
  }

  __device__ void advance(const Clock& clock) { at_ = at(clock, 1); }
  __device__ bool exists() const { return length_ >= 0; }
  __device__ bool is_live(const Clock& clock) const { return clock.time < length_; }

  __device__ void fetch_reset(const SweepArgs& args, const Clock& clock, int ahead) {
    if (args.resets) resets_ = args.resets[(first_bit_ + clock.time + ahead * clock.tick) >> 5];
  }

  /// Whether the state is zeroed before the step, whose reset must be the last that was fetched.
  __device__ bool is_cut(const Clock& clock) const {
    return resets_ >> ((first_bit_ + clock.time) & 31) & 1;
  }

 private:
  Indices at_;
  int length_, first_bit_, resets_ = 0;
};

}  // namespace unspool::cuda
