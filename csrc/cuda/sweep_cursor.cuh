// Where a thread's cells lie in a layer's arrays, from step to step.
#pragma once

#include "cuda/sweep_launch.h"

namespace unspool::cuda {

/// A slot that feeds another comes before it in the grid, and so starts no later.
__device__ inline int slot_number(const SweepArgs& args) {
  const int number = (args.first_group + blockIdx.y) % args.plan.slots;
  return args.backward && args.layers > 1 ? args.layers - 1 - number : number;
}

/// The unit and the sequence of one of a thread's cells.
struct CellPosition {
  __device__ CellPosition(const SweepArgs& args, int number) {
    const SweepPlan& plan = args.plan;
    const int cell = number * plan.cell_threads + threadIdx.x - plan.product_threads;
    own_unit = cell % plan.units;
    own_row = cell / plan.units;
    unit = blockIdx.x * plan.units + own_unit;
    sequence = (args.first_group + blockIdx.y) / plan.slots * plan.rows + own_row;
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

/// An index into each kind of array: those with a value a gate, those with one a cell, y and x.
struct Indices {
  int gates, single, y, x;
};

/// The step at which a sweep stands, and what a thread's cells have in common.
struct StepCounter {
  __device__ StepCounter(const SweepArgs& args, int gates)
      : number(slot_number(args)),
        slot(args.slots[number]),
        source(slot.source),
        target(slot.target),
        input(slot.input),
        reverse(args.directions == 2 && number == 1),
        is_fed(args.backward ? number + 1 < args.layers : number > 0 && args.layers > 1),
        left(args.steps),
        time(reverse != args.backward ? args.steps - 1 : 0),
        tick(reverse != args.backward ? -1 : 1),
        stride{tick * args.batch * gates * args.hidden, tick * args.batch * args.hidden,
               tick * static_cast<int>(slot.step_stride), tick * args.batch * input} {}

  __device__ void advance() {
    --left;
    time += tick;
  }

  const int number;
  const Slot& slot;
  const void* const source;
  void* const target;
  const int input;
  /// A slot is fed if another of the same launch is still writing its x, or its y's gradient.
  const bool reverse, is_fed;
  /// The present step counts as left.
  int left, time, tick;
  Indices stride;
};

/// Follows a cell through the steps.
class CellCursor {
 public:
  __device__ void start(const SweepArgs& args, const CellPosition& cell, const StepCounter& now,
                        int gates) {
    const int row = (now.number * args.steps + now.time) * args.batch + cell.sequence;
    at_ = {
        row * gates * args.hidden + cell.unit, row * args.hidden + cell.unit,
        static_cast<int>(now.time * now.slot.step_stride + cell.sequence * now.slot.batch_stride) +
            cell.unit,
        (now.time * args.batch + cell.sequence) * now.input + cell.unit};
    length_ = !cell.exists ? -1 : args.lengths ? args.lengths[cell.sequence] : args.steps;
    has_x_ = cell.exists && cell.unit < now.input && now.target;
    // The reverse direction is cut before the step that precedes a reset.
    first_bit_ = cell.sequence * (args.steps + 1) + now.reverse;
  }

  __device__ Indices at(const StepCounter& now, int ahead = 0) const {
    return {at_.gates + ahead * now.stride.gates, at_.single + ahead * now.stride.single,
            at_.y + ahead * now.stride.y, at_.x + ahead * now.stride.x};
  }

  __device__ void advance(const StepCounter& now) { at_ = at(now, 1); }
  __device__ bool exists() const { return length_ >= 0; }
  /// A cell also looks after the feature of x that has its unit's number, if there is one.
  __device__ bool has_x() const { return has_x_; }
  __device__ bool is_live(const StepCounter& now) const { return now.time < length_; }

  __device__ void fetch_reset(const SweepArgs& args, const StepCounter& now, int ahead) {
    if (args.resets) resets_ = args.resets[(first_bit_ + now.time + ahead * now.tick) >> 5];
  }

  /// Whether the state is zeroed before the step, whose reset must be the last that was fetched.
  __device__ bool is_cut(const StepCounter& now, int ahead = 0) const {
    return resets_ >> ((first_bit_ + now.time + ahead * now.tick) & 31) & 1;
  }

 private:
  Indices at_;
  int length_, first_bit_, resets_ = 0;
  bool has_x_;
};

}  // namespace unspool::cuda
