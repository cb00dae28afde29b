// What the forward and the backward sweep share. `sweep_plan.h` describes them.
#pragma once

#include "cuda/operands.cuh"
#include "cuda/sweep_exchange.cuh"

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

__device__ inline int direction_of(const SweepArgs& args) {
  return (args.first_group + blockIdx.y) & (args.directions - 1);
}

__device__ inline SweepDirection own_direction(const SweepArgs& args) {
  return direction_of(args) ? args.each[1] : args.each[0];
}

/// Asking one lane lets the compiler know that the warp does not diverge.
__device__ inline bool multiplies(const SweepPlan& plan) {
  return static_cast<int>(__shfl_sync(whole_warp, threadIdx.x, 0, 32)) < plan.product_threads;
}

/// The share of a warp that multiplies.
__device__ inline int band_of(const SweepPlan& plan) { return threadIdx.x / 32 % plan.bands; }
__device__ inline int slice_of(const SweepPlan& plan) { return threadIdx.x / 32 / plan.bands; }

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

/// A warp's weights on their way to its registers, so that one short loop serves every shape.
///
/// A lane takes 16 bytes in a row, which serve two products: a sum does not mind the order of its
/// terms, as long as the other operand is read in the same one.
struct Staged {
  /// `load(tile, half, packet)` gives a packet of this lane's row in that half of the tile.
  template <Arithmetic arithmetic, int together, class Load>
  __device__ __forceinline__ void fill(const SweepPlan& plan, Load load) {
    const int slice = slice_of(plan);
    const int runs = plan.fragments.depth / 2, pairs = plan.fragments.tiles * runs;
#pragma unroll 1
    for (int first = 0; first < pairs; first += together) {
      Words words[together][2];
#pragma unroll
      for (int i = 0; i < 2 * together; ++i) {
        const int pair = min(first + i / 2, pairs - 1), run = pair & (runs - 1);
        words[i / 2][i % 2] =
            load(pair >> (__ffs(runs) - 1), i % 2, (slice * runs + run) * 4 + lane() % 4);
      }
#pragma unroll
      for (int i = 0; i < 2 * together; ++i) {
        const auto word = [&](int half, int w) {
          return Elements<arithmetic>::operand(words[i / 2][half].at[i % 2 * 2 + w]);
        };
        fragments[2 * first + i] = {word(0, 0), word(1, 0), word(0, 1), word(1, 1)};
      }
    }
  }

  uint4 fragments[32];
};

/// A warp's weights.
template <Arithmetic arithmetic, int tiles, int depth>
class Weights {
 public:
  /// Tiles that are multiplied together.
  static constexpr int together = tiles * depth < 32 || depth > 4 ? tiles : 2;

  __device__ __forceinline__ explicit Weights(const Staged& staged) {
#pragma unroll
    for (int i = 0; i < tiles * depth; ++i) {
      const uint4 from = staged.fragments[i];
      unsigned (&to)[4] = held_[i / depth][i % depth];
      to[0] = from.x, to[1] = from.y, to[2] = from.z, to[3] = from.w;
      for_all(to, [](unsigned& word) { settle(word); });
    }
  }

  /// Where this lane reads the operand's rows from `first_row` on.
  __device__ static int place(const SweepPlan& plan, int slice, int first_row) {
    const int row = min(first_row + lane() / 4, plan.rows - 1);
    return (slice * (depth / 2) * plan.rows + row) * 4 + lane() % 4;
  }

  /// The products of the tiles from `first` on with eight rows of an operand that has `rows`.
  __device__ __forceinline__ void multiply(float (&sums)[together][4], int first,
                                           const uint4* operand, int rows) const {
    // Long chains of dependent products would leave the tensor cores waiting.
    constexpr bool split = tiles <= 2 && depth > 2;
    float odd[together][4] = {};
#pragma unroll
    for (int run = 0; run < depth / 2; ++run) {
      const uint4 b = operand[run * rows * 4];
#pragma unroll
      for (int i = 0; i < together; ++i) {
        mma<arithmetic>(sums[i], held_[first + i][2 * run], b.x, b.y);
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        mma<arithmetic>(split ? odd[i] : sums[i], held_[first + i][2 * run + 1], b.z, b.w);
      }
    }
    if constexpr (split) {
#pragma unroll
      for (int i = 0; i < 4 * together; ++i) sums[i / 4][i % 4] += odd[i / 4][i % 4];
    }
  }

 private:
  unsigned held_[tiles][depth][4];
};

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
