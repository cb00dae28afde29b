// The backward time loop in one launch.
#include "cuda/sweep.cuh"

namespace unspool::cuda {
namespace {

template <Arithmetic arithmetic, class Equations, bool fused>
class BackwardCell {
  using E = Elements<arithmetic>;
  using Bits = typename E::Bits;
  static constexpr int gates = Equations::shape.gates, summed = Equations::shape.summed;
  static constexpr int count = Equations::shape.values();
  static constexpr bool has_c = Equations::shape.has_c();

 public:
  /// The gradients of the values' sums.
  struct alignas(cells::most_values * sizeof(Bits)) Operand {
    Bits value[cells::most_values];
  };

  __device__ void start(const SweepArgs& args, const CellPosition& cell, const StepCounter& now) {
    cursor_.start(args, cell, now, gates);
    dh_ = E::read(now.slot.h_in, cell.state);
    if (has_c) dc_ = E::read(now.slot.c_in, cell.state);
    fetch(args, now, 0);
    prepare(now);
    if (now.left > 1) fetch(args, now, 1);
  }

  __device__ bool exists() const { return cursor_.exists(); }

  /// Adds what came through the recurrent weights from the step just taken.
  __device__ void absorb(float product) { dh_ += open_ ? product : 0; }

  /// Writes the gradient of that step's x.
  __device__ void pass_down(const StepCounter& now, float product) const {
    if (!cursor_.has_x()) return;
    publish(static_cast<Bits*>(now.target) + cursor_.at(now, -1).x,
            E::encode(was_live_ ? product : 0));
  }

  /// All that the other blocks wait for.
  __device__ Operand advance() {
    const float carried = slopes_.retreat(dh_ + dy_, dc_, gradient_);
    for_all(gradient_, [&](float& value) { value = live_ ? value : 0; });
    was_live_ = live_;
    open_ = live_ && !cut_;
    if (live_) {
      dc_ = cut_ ? 0 : carried;
      dh_ = has_c ? 0 : dc_;
    }
    Operand operand{};
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (fused || i < summed || i >= gates)
        operand.value[i] = static_cast<Bits>(E::operand(E::encode(gradient_[i])));
    }
    return operand;
  }

  __device__ void record(const SweepArgs& args, const StepCounter& now) {
    constexpr cells::Shape shape = Equations::shape;
#pragma unroll
    for (int i = 0; i < count; ++i) total_[i] += gradient_[i];
    if (!exists()) return;
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      const int at = cursor_.at(now).gates + gate * args.hidden;
      E::write(args.gate_gradients, at, gradient_[gate]);
      if (summed < gates)
        E::write(args.recurrent_gradients, at, gradient_[shape.recurrent_value(gate)]);
    }
  }

  /// Follows the counter to the step whose inputs were fetched.
  __device__ void follow(const StepCounter& now) {
    cursor_.advance(now);
    prepare(now);
  }

  __device__ void fetch(const SweepArgs& args, const StepCounter& now, int ahead) {
    const Indices at = cursor_.at(now, ahead);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      values_[i] = i < gates ? E::fetch(args.gates, at.gates + i * args.hidden)
                             : E::fetch(args.extras, at.single);
    }
    before_ = E::fetch(has_c ? args.extras : args.states, at.single);
    fetch_dy(now, ahead);
    cursor_.fetch_reset(args, now, ahead);
  }

  /// Neighbours share a line of the cache, so each asks for other values.
  __device__ void call_ahead(const SweepArgs& args, const StepCounter& now) const {
    const Indices at = cursor_.at(now, prefetch_steps);
    prefetch(E::address(args.gates, at.gates + min(lane() % 4, gates - 1) * args.hidden));
    prefetch(
        E::address(has_c || (count > gates && lane() % 2) ? args.extras : args.states, at.single));
    prefetch(E::address(now.source, at.y));
  }

  __device__ void finish(const SweepArgs& args, const CellPosition& cell,
                         const StepCounter& now) const {
    if (!cell.exists) return;
    if (now.slot.h_out) E::write(now.slot.h_out, cell.state, dh_);
    if (now.slot.c_out) E::write(now.slot.c_out, cell.state, dc_);
    const Index row = now.number * args.batch + cell.sequence;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      static_cast<float*>(args.step_sums)[(row * count + i) * args.hidden + cell.unit] = total_[i];
    }
  }

 private:
  __device__ void fetch_dy(const StepCounter& now, int ahead) {
    const Bits* from = E::address(now.source, cursor_.at(now, ahead).y);
    fetched_dy_ = fused ? load_published(from) : *from;
  }

  __device__ void prepare(const StepCounter& now) {
    float values[count];
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = E::decode(values_[i]);
    slopes_.find(values, E::decode(before_));
    for_all(slopes_.by_sum, [](float& value) { settle(value); });
    if (has_c) settle(slopes_.by_c);
    // The layer above may not have written it by the time that it was fetched.
    while (fused && now.is_fed && now.left > 0 && any_blank(fetched_dy_, exists()))
      fetch_dy(now, 0);
    settle(dy_ = E::decode(fetched_dy_));
    live_ = cursor_.is_live(now);
    settle(cut_ = cursor_.is_cut(now));
  }

  CellCursor cursor_;
  float dh_ = 0, dc_ = 0, total_[count] = {};
  Bits values_[count], before_, fetched_dy_;
  cells::Slopes<Equations> slopes_{};
  float dy_;
  unsigned cut_;
  bool live_, open_, was_live_;
  float gradient_[count];
};

/// The weights are transposed: their rows are all the group's units, and their columns the four
/// values of each of this block's. In a fused sweep, half the bands have the features of x as rows.
template <Arithmetic arithmetic, class Equations>
struct Backward {
  using E = Elements<arithmetic>;
  template <Exchange exchange>
  using Group = Scatter<exchange>;
  static constexpr bool backward = true;

  __device__ static bool gives_x(const SweepPlan& plan) {
    return plan.fused && 2 * band_of(plan) >= plan.bands;
  }

  /// A lane has two neighbouring rows, so that its sums make a packet.
  __device__ static int first_unit_of(const SweepPlan& plan) {
    const int band = band_of(plan) - gives_x(plan) * plan.bands / 2;
    return band * 16 * plan.fragments.tiles + lane() / 4 * 2;
  }

  __device__ __forceinline__ static void stage(Staged& staged, const SweepArgs& args) {
    constexpr cells::Shape shape = Equations::shape;
    const SweepPlan& plan = args.plan;
    const Slot& slot = args.slots[slot_number(args)];
    const bool of_x = gives_x(plan);
    const void* matrix = of_x ? slot.weights.weight_ih : slot.weights.weight_hh;
    const int width = of_x ? slot.input : args.hidden;
    const int first_unit = first_unit_of(plan), first_source = blockIdx.x * plan.units;
    const int end_source = min(first_source + plan.units, args.hidden);
    staged.fill<arithmetic, 4>(plan, slice_of(plan), [&](int tile, int half, int packet) {
      const int unit = first_unit + 16 * tile + half;
      return words_of<arithmetic>([&](int i) {
        const int gate = of_x ? shape.input_gate(i % 4) : shape.recurrent_gate(i % 4);
        const int source = first_source + packet * (E::each_packet / 4) + i / 4;
        return gate >= 0 && source < end_source && unit < width
                   ? E::fetch(matrix, (gate * args.hidden + source) * width + unit)
                   : 0;
      });
    });
  }

  template <int tiles, int depth, class Group>
  __device__ __forceinline__ static void multiply(const SweepArgs& args, const Group& group,
                                                  const Staged& staged) {
    using Held = Weights<arithmetic, tiles, depth>;
    const SweepPlan& plan = args.plan;
    const Held weights(staged);
    const int slice = slice_of(plan), first_unit = first_unit_of(plan);
    const int term = gives_x(plan) * plan.terms + blockIdx.x * plan.slices + slice;
    const int own_row = lane() % 4 * 2, first_place = weights.place(plan, slice, 0);
    int addresses[tiles];
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      addresses[tile] = group.address(term, first_unit + 16 * tile, own_row);
    }
#pragma unroll 1
    for (int step = 0; step < args.steps; ++step) {
      const uint4* operand = group.operand(step) + first_place;
      meet();
#pragma unroll 1
      for (int round = 0;;) {
#pragma unroll
        for (int first = 0; first < tiles; first += Held::together) {
          float sums[Held::together][4] = {};
          weights.multiply(sums, first, operand, plan.rows);
#pragma unroll
          for (int i = 0; i < Held::together; ++i) {
            if (addresses[first + i] < 0 || 8 * round + own_row >= plan.rows) continue;
            group.send(step, addresses[first + i], round, sums[i]);
          }
        }
        if (8 * ++round >= plan.rows) break;
        operand = group.operand(step) + weights.place(plan, slice, 8 * round);
      }
      group.flush();
    }
  }

  template <int count, bool fused, class Group>
  __device__ __forceinline__ static void apply_gates(const SweepArgs& args, const Group& group) {
    using State = BackwardCell<arithmetic, Equations, fused>;
    constexpr int each_packet = E::each_packet / 4;
    const SweepPlan& plan = args.plan;
    StepCounter now(args, Equations::shape.gates);
    State cells[count];
    int reads[count], writes[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const CellPosition cell(args, i);
      cells[i].start(args, cell, now);
      const int unit = cell.own_unit, row = min(cell.own_row, plan.rows - 1);
      reads[i] = plan.term_place(row, unit) * 4 + unit % 2 * 2 + row % 2;
      writes[i] = plan.operand_place(row, unit / each_packet) * each_packet + unit % each_packet;
    }

#pragma unroll 1
    for (int step = 0; step < args.steps; ++step) {
      auto* operands = reinterpret_cast<typename State::Operand*>(group.operand(step));
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const auto operand = cells[i].advance();
        if (cells[i].exists()) operands[writes[i]] = operand;
      }
      meet();
      for_all(cells, [&](State& each) { each.record(args, now); });
      now.advance();
      for_all(cells, [&](State& each) { each.follow(now); });
      if (now.left > 1) for_all(cells, [&](State& each) { each.fetch(args, now, 1); });
      if (now.left > prefetch_steps)
        for_all(cells, [&](State& each) { each.call_ahead(args, now); });

      const auto* partial = reinterpret_cast<const float*>(group.sums(step));
      const int stride = 4 * plan.term_packets();
      group.template receive<packets_in_flight<count>>(step);
      float sums[count];
      add_terms<count <= 2 ? 8 : 4>(sums, partial, reads, plan.terms, stride);
#pragma unroll
      for (int i = 0; i < count; ++i) cells[i].absorb(sums[i]);
      if constexpr (fused) {
        add_terms<8>(sums, partial + plan.terms * stride, reads, plan.terms, stride);
#pragma unroll
        for (int i = 0; i < count; ++i) cells[i].pass_down(now, sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < count; ++i) cells[i].finish(args, CellPosition(args, i), now);
  }
};

}  // namespace

template <>
SweepKernel backward_sweep<Arithmetic::UNSPOOL_ARITHMETIC>(Cell cell, Exchange exchange) {
  return find_sweep<Backward, Arithmetic::UNSPOOL_ARITHMETIC>(cell, exchange);
}

}  // namespace unspool::cuda
