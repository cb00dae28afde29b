// Where a turn of the tiled or the stepwise loop finds a pack of units.
#pragma once

#include "cuda/cell_math.cuh"
#include "cuda/loop_team.cuh"
#include "cuda/packs.cuh"

namespace unspool::cuda {

template <DType dtype, int pack>
class LoopArrays {
 public:
  using Real = typename Storage<dtype>::Real;
  using Math = std::conditional_t<Storage<dtype>::half, QuickMath, FullMath<Real>>;
  using Stored = Pack<dtype, pack>;
  using Kept = Pack<dtype == DType::float64 ? dtype : DType::float32, pack>;
  using Values = Reals<Real, pack>;

  __device__ LoopArrays(const LoopArgs& args, const Team& team, int step)
      : args(args),
        team(team),
        slot(args.slots[team.direction]),
        step(step),
        tick_(team.direction ? -1 : 1),
        time_(team.direction ? args.steps - 1 - step : step),
        step_row_((Index{team.direction} * args.steps + time_) * args.batch + team.first) {}

 protected:
  /// What the masks say of a sequence: whether this step and the next are within its length, and
  /// whether its state is zeroed between them.
  struct Marks {
    bool live, next_live, cut;
  };

  __device__ Marks marks(int row) const {
    const int sequence = team.first + row;
    const int length = args.lengths ? args.lengths[sequence] : args.steps;
    // The reverse direction is cut before the step that precedes a reset.
    const Index bit = sequence * (args.steps + Index{1}) + time(1) + team.direction;
    const int word = args.resets && !is_last() ? args.resets[bit / 32] : 0;
    return {time() < length, time(1) < length, (word >> bit % 32 & 1) != 0};
  }

  __device__ bool is_last() const { return step + 1 == args.steps; }
  __device__ int time(int ahead = 0) const { return time_ + ahead * tick_; }

  /// A unit's place in arrays of `n` columns: the caller's state, the loop's, and those of all
  /// steps.
  __device__ Offset in_state(Unit u, int n) const { return in_rows(team.first, u, n); }
  __device__ Offset in_kept(Unit u, int n) const {
    return in_rows(Index{team.direction} * args.batch + team.first, u, n);
  }
  __device__ Offset in_steps(Unit u, int n, int ahead = 0) const {
    return in_rows(step_row_ + ahead * tick_ * args.batch, u, n);
  }
  __device__ static Offset in_rows(Index first, Unit u, int n) {
    return {first * n, static_cast<unsigned>(u.row * n + u.column)};
  }
  __device__ Offset in_output(Unit u, int ahead = 0) const {
    return {time(ahead) * slot.step_stride + (team.first + u.row) * slot.batch_stride,
            static_cast<unsigned>(u.column)};
  }
  __device__ Offset in_plane(const Planes& planes, int plane, Unit u) const {
    return {team.start_in(planes, plane), static_cast<unsigned>(u.row * planes.pitch + u.column)};
  }
  __device__ static Offset in_vector(int i) { return {0, static_cast<unsigned>(i)}; }

  /// Calls a later turn's input into the cache.
  __device__ void call_ahead(const void* array, Offset i) const {
    using Bits = typename Storage<dtype>::Bits;
    prefetch(i.in(static_cast<const Bits*>(array)));
  }

  /// For the product of the step so far `ahead`.
  __device__ void write_operand(const ProductArgs& product, int ahead, Unit u,
                                Values values) const {
    if constexpr (dtype == DType::float32) {
#pragma unroll
      for (int i = 0; i < pack; ++i) {
        if (args.tiled) values[i] = as_tf32(values[i]);
      }
    }
    const int plane = args.tiled ? (step + ahead) & 1 : 0;
    Stored::write(product.operand.data, in_plane(product.operand, plane, u), values);
  }

  /// The last result of a product, for each of the `gates` that it has.
  template <int gates>
  __device__ __forceinline__ void read_product(const ProductArgs& product, Unit u,
                                               Values (&sums)[gates]) const {
    constexpr int together = gates > 1 ? (sizeof(Stored) > 8 ? 2 : 4) : 8;
    const int apart = args.tiled ? gate_units : args.hidden;
    if (args.tiled) u.column += u.column / gate_units * gate_units * (gates - 1);
    const Offset start = in_plane(product.terms, 0, u);
    // Only the tiled loop has several terms, and its sizes are bounded.
    const unsigned stride = args.directions * static_cast<unsigned>(product.terms.stride);
    const auto add = [&](int first, auto constant) {
      constexpr int count = decltype(constant)::value;
      Stored terms[count][gates];
#pragma unroll
      for (int i = 0; i < count * gates; ++i) {
        const int term = first + i / gates;
        if (i >= gates && term >= product.term_count) break;
        terms[i / gates][i % gates] =
            Stored::at(product.terms.data, start + (term * stride + i % gates * apart));
      }
#pragma unroll
      for (int term = 0; term < count; ++term) {
        if (term > 0 && first + term >= product.term_count) break;
#pragma unroll
        for (int gate = 0; gate < gates; ++gate)
          sums[gate] = sums[gate] + terms[term][gate].values();
      }
    };
    if (product.term_count == 1) return add(0, std::integral_constant<int, 1>());
#pragma unroll 1
    for (int first = 0; first < product.term_count; first += together)
      add(first, std::integral_constant<int, together>());
  }

  __device__ __forceinline__ Values read_product(const ProductArgs& product, Unit u) const {
    Values sum[1];
    read_product(product, u, sum);
    return sum[0];
  }

  /// The weights and biases of some units' norms.
  template <class E>
  struct Norms {
    static constexpr int gates = E::shape.gates, count = E::shape.norms();
    Stored weights[count], biases[count];

    __device__ __forceinline__ Norms(const LoopArrays& loop, int column) {
      const LayerOf<const void*>& w = loop.slot.weights;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const Offset at = in_vector(i % gates * loop.args.hidden + column);
        weights[i] = Stored::at(i < gates ? w.gate_norm_weight : w.cell_norm_weight, at);
        biases[i] = Stored::at(i < gates ? w.gate_norm_bias : w.cell_norm_bias, at);
      }
    }

    __device__ __forceinline__ void fill(cells::NormalisedUnit<E>* units, const Values* sums,
                                         Values before) const {
#pragma unroll
      for (int u = 0; u < pack; ++u) {
        units[u].before = before[u];
#pragma unroll
        for (int i = 0; i < count; ++i) {
          units[u].weight[i] = weights[i].values()[u];
          units[u].bias[i] = biases[i].values()[u];
          if (i < gates) units[u].plain[i] = sums[i][u];
        }
      }
    }
  };

  /// The numbers `get(0)` to `get(pack - 1)`.
  template <class Get>
  __device__ __forceinline__ static Values collect(Get get) {
    Values values;
#pragma unroll
    for (int i = 0; i < pack; ++i) values[i] = get(i);
    return values;
  }

  /// Calls `run(i, own)` for each unit of a pack, with its own of each of `values` to read and
  /// change.
  template <int count, class Run>
  __device__ __forceinline__ static void each_in_pack(Values (&values)[count], Run run) {
#pragma unroll
    for (int i = 0; i < pack; ++i) {
      Real own[count];
#pragma unroll
      for (int v = 0; v < count; ++v) own[v] = values[v][i];
      run(i, own);
#pragma unroll
      for (int v = 0; v < count; ++v) values[v][i] = own[v];
    }
  }

  const LoopArgs& args;
  const Team& team;
  const Slot& slot;
  const int step;

 private:
  const int tick_, time_;
  const Index step_row_;
};

}  // namespace unspool::cuda
