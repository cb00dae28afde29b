// The forward time loop in one launch.
#include "cuda/sweep.cuh"

namespace unspool::cuda {
namespace {

template <Arithmetic arithmetic, class Equations, bool fused>
class ForwardCell {
  using E = Elements<arithmetic>;
  using Bits = typename E::Bits;
  static constexpr int gates = Equations::shape.gates, count = Equations::shape.values();
  static constexpr bool has_c = Equations::shape.has_c();

 public:
  __device__ void start(const SweepArgs& args, const CellPosition& cell, const StepCounter& now) {
    constexpr cells::Shape shape = Equations::shape;
    cursor_.start(args, cell, now, gates);
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      const int at = gate * args.hidden + cell.unit;
      bias_[gate] = E::read(now.slot.weights.bias_ih, at);
      bias_[shape.recurrent_value(gate)] += E::read(now.slot.weights.bias_hh, at);
    }
    if (cell.exists) {
      h_ = E::read(now.slot.h_in, cell.state);
      if (has_c) c_ = E::read(now.slot.c_in, cell.state);
    }
    if (fused) fetch_lead(args, now, 0), take_lead(now, 0);
    fetch(args, now, 0);
  }

  /// A fused sweep's sums hold the input's product too, so a reset must send zeros.
  __device__ unsigned operand() const { return fused && next_cut_ ? 0 : E::operand(E::encode(h_)); }
  __device__ unsigned x_operand() const { return next_x_; }

  /// All that the other blocks wait for. `sums` are the values' products.
  __device__ void advance(float4 sums) {
    if (cut_) {
      if (!fused) sums = {};
      h_ = c_ = 0;
    }
    const float products[] = {sums.x, sums.y, sums.z, sums.w};
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool has_product = fused || i < Equations::shape.summed || i >= gates;
      values_[i] = has_product ? input_[i] + products[i] : input_[i];
    }
    h_before_ = h_, c_before_ = c_;
    float carried = has_c ? c_ : h_;
    const float h = cells::advance<Equations>(values_, carried);
    if (has_c) c_ = live_ ? carried : c_;
    h_ = live_ ? h : h_;
  }

  __device__ void output(const StepCounter& now) const {
    if (!cursor_.exists()) return;
    Bits* y = static_cast<Bits*>(now.target) + cursor_.at(now).y;
    const Bits bits = E::encode(live_ ? h_ : 0);
    if (fused) publish(y, bits);
    if (!fused) *y = bits;
  }

  __device__ void record(const SweepArgs& args, const StepCounter& now) const {
    if (!cursor_.exists()) return;
    const Indices at = cursor_.at(now);
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      E::write(args.gates, at.gates + gate * args.hidden, values_[gate]);
    }
    E::write(args.states, at.single, live_ ? h_before_ : 0);
    if (has_c || count > gates)
      E::write(args.extras, at.single, has_c ? c_before_ : values_[count - 1]);
  }

  /// Follows the counter to the step whose inputs were fetched.
  __device__ void follow(const StepCounter& now) {
    cursor_.advance(now);
    prepare(now);
  }

  /// A wait for one load is a wait for all. So this is the one place that reads what was fetched,
  /// as long after the fetch as can be.
  __device__ void prepare(const StepCounter& now) {
#pragma unroll
    for (int i = 0; i < count; ++i)
      input_[i] = i < gates ? E::decode(fetched_[i]) + bias_[i] : bias_[i];
    for_all(input_, [](float& value) { settle(value); });
    live_ = cursor_.is_live(now);
    cut_ = fused ? next_cut_ : cursor_.is_cut(now);
    if (fused) take_lead(now, 1);
  }

  __device__ void fetch(const SweepArgs& args, const StepCounter& now, int ahead) {
    if (!fused) cursor_.fetch_reset(args, now, ahead);
    if (fused && now.left > ahead + 1) fetch_lead(args, now, ahead + 1);
    if (fused && now.input) return;
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      fetched_[gate] = E::fetch(args.gates, cursor_.at(now, ahead).gates + gate * args.hidden);
    }
  }

  /// Neighbours share a line of the cache, so each asks for another gate.
  __device__ void call_ahead(const SweepArgs& args, const StepCounter& now) const {
    const Indices at = cursor_.at(now, prefetch_steps);
    if (!fused || !now.input) {
      prefetch(E::address(args.gates, at.gates + min(lane() % 4, gates - 1) * args.hidden));
    } else if (cursor_.has_x()) {
      prefetch(E::address(now.source, at.x));
    }
  }

  __device__ void finish(const CellPosition& cell, const StepCounter& now) const {
    if (!cell.exists) return;
    E::write(now.slot.h_out, cell.state, h_);
    if (has_c) E::write(now.slot.c_out, cell.state, c_);
  }

 private:
  /// A fused sweep needs x and the reset for the operand, and so they lead the rest by a step.
  __device__ void fetch_lead(const SweepArgs& args, const StepCounter& now, int ahead) {
    cursor_.fetch_reset(args, now, ahead);
    fetch_x(now, ahead);
  }

  __device__ void fetch_x(const StepCounter& now, int ahead) {
    if (cursor_.has_x()) x_ = load_published(E::address(now.source, cursor_.at(now, ahead).x));
  }

  /// The layer below may not have written x when it was fetched.
  __device__ void take_lead(const StepCounter& now, int ahead) {
    while (now.is_fed && now.left > ahead && any_blank(x_)) fetch_x(now, ahead);
    settle(next_x_ = E::operand(x_));
    settle(next_cut_ = cursor_.is_cut(now, ahead));
  }

  CellCursor cursor_;
  float bias_[count] = {};
  float h_ = 0, c_ = 0;
  Bits fetched_[gates] = {}, x_ = 0;
  float input_[count];
  bool live_, cut_;
  unsigned next_x_ = 0, next_cut_ = 0;
  float values_[count], h_before_, c_before_;
};

/// The operand has h, and in a fused sweep then x. Half the slices then multiply each.
template <Arithmetic arithmetic, class Equations>
struct Forward {
  using E = Elements<arithmetic>;
  template <Exchange exchange>
  using Group = Broadcast<exchange, typename E::Bits>;
  static constexpr bool backward = false;

  /// Each pair of tiles has all values of eight units, so that one packet of sums serves a cell.
  __device__ static int first_unit_of(const SweepPlan& plan) {
    return band_of(plan) * 4 * plan.fragments.tiles + lane() / 4;
  }

  __device__ static bool takes_x(const SweepPlan& plan) {
    return plan.fused && 2 * slice_of(plan) >= plan.slices;
  }

  __device__ __forceinline__ static void stage(Staged& staged, const SweepArgs& args) {
    constexpr cells::Shape shape = Equations::shape;
    const SweepPlan& plan = args.plan;
    const Slot& slot = args.slots[slot_number(args)];
    const bool of_x = takes_x(plan);
    const void* matrix = of_x ? slot.weights.weight_ih : slot.weights.weight_hh;
    const int depth = of_x ? slot.input : args.hidden,
              slice = slice_of(plan) - of_x * plan.slices / 2;
    const int first_unit = blockIdx.x * plan.units + first_unit_of(plan);
    const auto loader = [&](auto read) {
      return [&, read](int tile, int half, int packet) {
        const int value = tile % 2 * 2 + half, unit = first_unit + tile / 2 * 8;
        const int gate = of_x ? shape.input_gate(value) : shape.recurrent_gate(value);
        const int k = packet * E::each_packet;
        return read((gate * args.hidden + unit) * depth + k,
                    gate >= 0 && unit < args.hidden ? depth - k : 0);
      };
    };
    if (depth % E::each_packet == 0 && reinterpret_cast<std::uintptr_t>(matrix) % 16 == 0) {
      staged.fill<arithmetic, 8>(
          plan, slice, loader([&](int at, int count) {
            const uint4 p =
                count > 0 ? *reinterpret_cast<const uint4*>(E::address(matrix, at)) : uint4{};
            return Words{{p.x, p.y, p.z, p.w}};
          }));
    } else {
      staged.fill<arithmetic, 2>(plan, slice, loader([&](int at, int count) {
                                   return words_of<arithmetic>([&](int i) {
                                     return i < count ? E::fetch(matrix, at + i) : 0;
                                   });
                                 }));
    }
  }

  template <int tiles, int depth, class Group>
  __device__ __forceinline__ static void multiply(const SweepArgs& args, const Group& group,
                                                  const Staged& staged) {
    const SweepPlan& plan = args.plan;
    const Weights<arithmetic, tiles, depth> weights(staged);
    const int slice = slice_of(plan), first_unit = first_unit_of(plan);
    const int pitch = plan.units + 1, own_row = lane() % 4 * 2;
    const int written = (slice * plan.rows + own_row) * pitch + first_unit;
    const int first_place = weights.place(plan, slice, 0);
    // Its weights are zeros, but an infinite x would still make it NaN.
    const bool drops_last = Equations::shape.gates < cells::most_values && takes_x(plan);
#pragma unroll 1
    for (int step = 0; step < args.steps; ++step) {
      const uint4* operand = group.operand(step) + first_place;
      auto* partial = reinterpret_cast<float4*>(group.sums(step)) + written;
      group.receive(step);
#pragma unroll 1
      for (int first = 0;; partial += 8 * pitch) {
        float sums[tiles][4] = {};
        weights.multiply(sums, 0, operand, plan.rows);
#pragma unroll
        for (int i = 0; i < tiles; ++i) {
          const int pair = i / 2, row = i % 2;
          const float *a = sums[2 * pair] + row, *b = sums[2 * pair + 1] + row;
          if (first + own_row + row < plan.rows && (pair == 0 || first_unit + 8 < plan.units)) {
            partial[row * pitch + 8 * pair] = {a[0], a[2], b[0], drops_last ? 0 : b[2]};
          }
        }
        if ((first += 8) >= plan.rows) break;
        operand = group.operand(step) + weights.place(plan, slice, first);
      }
      meet();
    }
  }

  template <int count, bool fused, class Group>
  __device__ __forceinline__ static void apply_gates(const SweepArgs& args, const Group& group) {
    const SweepPlan& plan = args.plan;
    const int pitch = plan.units + 1;
    StepCounter now(args, Equations::shape.gates);
    ForwardCell<arithmetic, Equations, fused> cells[count];
    int reads[count], addresses[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const CellPosition cell(args, i);
      cells[i].start(args, cell, now);
      reads[i] = min(cell.own_row, plan.rows - 1) * pitch + cell.own_unit;
      addresses[i] = group.address(cell.own_unit, cell.own_row);
    }
    const auto send = [&](int step) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const int x_address = addresses[i] < 0 ? -1 : addresses[i] + plan.operand_packets / 2;
        if (fused) group.send(step, x_address, cells[i].x_operand());
        group.send(step, addresses[i], cells[i].operand());
      }
      group.flush();
    };

    send(0);
    for_all(cells, [&](auto& each) { each.prepare(now); });
#pragma unroll 1
    for (int step = 0; step < args.steps; ++step) {
      if (now.left > 1) for_all(cells, [&](auto& each) { each.fetch(args, now, 1); });
      if (now.left > prefetch_steps)
        for_all(cells, [&](auto& each) { each.call_ahead(args, now); });
      group.template deliver<packets_in_flight<count>>(step);
      const auto* partial = reinterpret_cast<const float4*>(group.sums(step));
      meet();
      float4 sums[count];
      add_terms<count <= 2 ? 4 : 2>(sums, partial, reads, plan.terms, plan.rows * pitch);
#pragma unroll
      for (int i = 0; i < count; ++i) cells[i].advance(sums[i]);
      if (now.left > 1) send(step + 1);
      for_all(cells, [&](auto& each) { each.output(now); });
      if (args.states) for_all(cells, [&](auto& each) { each.record(args, now); });
      now.advance();
      for_all(cells, [&](auto& each) { each.follow(now); });
    }
#pragma unroll
    for (int i = 0; i < count; ++i) cells[i].finish(CellPosition(args, i), now);
  }
};

}  // namespace

template <>
SweepKernel forward_sweep<Arithmetic::UNSPOOL_ARITHMETIC>(Cell cell, Exchange exchange) {
  return find_sweep<Forward, Arithmetic::UNSPOOL_ARITHMETIC>(cell, exchange);
}

}  // namespace unspool::cuda
