// The backward time loop of an LSTM or GRU layer, in one launch.
#include "cuda/sweep.cuh"

namespace unspool::cuda {
namespace {

/// A GRU's fourth gradient is that of gate n's recurrent term.
template <Arithmetic arithmetic, Cell cell>
class BackwardCell {
  using E = Elements<arithmetic>;
  using Bits = typename E::Bits;
  static constexpr int gates = gate_count<cell>;
  static constexpr bool lstm = cell == Cell::lstm;

 public:
  struct alignas(4 * sizeof(Bits)) Operand {
    Bits gate[4];
  };

  __device__ void start(const SweepArgs& args, const Seat& seat, const Clock& clock) {
    track_.start(args, seat, clock, gates);
    const LayerDirection d = own_direction(args);
    dh_ = E::read(d.h_in, seat.state);
    if (lstm) dc_ = E::read(d.c_in, seat.state);
    fetch(args, clock, 0);
    prepare(clock);
    if (clock.left > 1) fetch(args, clock, 1);
  }

  __device__ bool exists() const { return track_.exists(); }

  /// Adds what came through the recurrent weights from the step just taken.
  __device__ void absorb(float product) { dh_ += open_ ? product : 0; }

  /// All that the other blocks wait for.
  __device__ Operand advance() {
    const float dh = dh_ + dy_, dc = lstm ? dc_ + dh * into_c_ : dh;
#pragma unroll
    for (int i = 0; i < 4; ++i) gradient_[i] = live_ ? (i == 3 ? dh : dc) * factor_[i] : 0;
    open_ = live_ && !cut_;
    if (live_) {
      const float kept = cut_ ? 0 : dc * keep_;
      dh_ = lstm ? 0 : kept;
      dc_ = kept;
    }
    Operand operand{};
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      operand.gate[gate] = static_cast<Bits>(E::operand(E::encode(recurrent(gate))));
    }
    return operand;
  }

  __device__ void record(const SweepArgs& args, const Clock& clock) {
#pragma unroll
    for (int i = 0; i < 4; ++i) total_[i] += gradient_[i];
    if (!exists()) return;
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      const int at = track_.at(clock).gates + gate * args.hidden;
      E::write(args.gate_gradients, at, gradient_[gate]);
      if (!lstm) E::write(args.recurrent_gates, at, recurrent(gate));
    }
  }

  /// Follows the clock to the step whose inputs were fetched.
  __device__ void follow(const Clock& clock) {
    track_.advance(clock);
    prepare(clock);
  }

  __device__ void fetch(const SweepArgs& args, const Clock& clock, int ahead) {
    const Indices at = track_.at(clock, ahead);
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      fetched_[gate] = E::fetch(args.gates, at.gates + gate * args.hidden);
    }
    if (!lstm) fetched_[3] = E::fetch(args.states, at.single);
    fetched_[4] = E::fetch(args.extras, at.single);
    fetched_[5] = E::fetch(args.dy, at.y);
    track_.fetch_reset(args, clock, ahead);
  }

  /// Neighbours share a line of the cache, so each asks for other values.
  __device__ void call_ahead(const SweepArgs& args, const Clock& clock) const {
    const Indices at = track_.at(clock, prefetch_steps);
    prefetch(E::address(args.gates, at.gates + min(lane() % 4, gates - 1) * args.hidden));
    prefetch(E::address(lstm || lane() % 2 ? args.extras : args.states, at.single));
    prefetch(E::address(args.dy, at.y));
  }

  __device__ void finish(const SweepArgs& args, const Seat& seat) const {
    if (!seat.exists) return;
    const LayerDirection d = own_direction(args);
    if (d.h_out) E::write(d.h_out, seat.state, dh_);
    if (d.c_out) E::write(d.c_out, seat.state, dc_);
    const Index row = direction_of(args) * args.batch + seat.sequence;
#pragma unroll
    for (int i = 0; i < 4; ++i) args.bias_sums[(row * 4 + i) * args.hidden + seat.unit] = total_[i];
  }

 private:
  /// The derivatives depend on the tape alone, and so can be had ahead of the step.
  __device__ void prepare(const Clock& clock) {
    const auto value = [&](int i) { return E::decode(fetched_[i]); };
    const auto slope = [](float sigmoid) { return sigmoid * (1 - sigmoid); };
    if constexpr (lstm) {
      const float i = value(0), f = value(1), g = value(2), o = value(3), before = value(4);
      const float squashed = quick_tanh(f * before + i * g);
      factor_[0] = g * slope(i);
      factor_[1] = before * slope(f);
      factor_[2] = i * (1 - g * g);
      factor_[3] = squashed * slope(o);
      into_c_ = o * (1 - squashed * squashed);
      settle(into_c_);
    } else {
      const float r = value(0), z = value(1), n = value(2), before = value(3), term = value(4);
      factor_[2] = (1 - z) * (1 - n * n);
      factor_[0] = factor_[2] * term * slope(r);
      factor_[1] = (before - n) * slope(z);
      factor_[3] = factor_[2] * r;
    }
    for_all(factor_, [](float& value) { settle(value); });
    keep_ = value(1);
    dy_ = value(5);
    live_ = track_.is_live(clock);
    cut_ = track_.is_cut(clock);
  }

  __device__ float recurrent(int gate) const { return gradient_[!lstm && gate == 2 ? 3 : gate]; }

  Track track_;
  float dh_ = 0, dc_ = 0, total_[4] = {};
  Bits fetched_[6];
  float factor_[4], into_c_, keep_, dy_;
  bool live_, cut_, open_;
  float gradient_[4];
};

/// The weights are transposed: their rows are all the group's units, and their columns the four
/// gates of each of this block's. A lane has two neighbouring rows, so that its sums make a packet.
[[maybe_unused]] __device__ int first_unit_of(const SweepPlan& plan) {
  return band_of(plan) * 16 * plan.fragments.tiles + lane() / 4 * 2;
}

template <Arithmetic arithmetic>
__device__ __forceinline__ void stage(Staged& staged, const SweepArgs& args, int gates) {
  using E = Elements<arithmetic>;
  const void* matrix = own_direction(args).weight_hh;
  const int first_unit = first_unit_of(args.plan), first_source = blockIdx.x * args.plan.units;
  const int end_source = min(first_source + args.plan.units, args.hidden);
  staged.fill<arithmetic, 4>(args.plan, [&](int tile, int half, int packet) {
    const int unit = first_unit + 16 * tile + half;
    return words_of<arithmetic>([&](int i) {
      const int gate = i % 4, source = first_source + packet * (E::each_packet / 4) + i / 4;
      return gate < gates && source < end_source && unit < args.hidden
                 ? E::fetch(matrix, (gate * args.hidden + source) * args.hidden + unit)
                 : 0;
    });
  });
}

template <Arithmetic arithmetic, int tiles, int depth, class Group>
__device__ __forceinline__ void multiply(const SweepArgs& args, const Group& group,
                                         const Staged& staged) {
  using Held = Weights<arithmetic, tiles, depth>;
  const SweepPlan& plan = args.plan;
  const Held weights(staged);
  const int slice = slice_of(plan), first_unit = first_unit_of(plan);
  const int own_row = lane() % 4 * 2, first_place = weights.place(plan, slice, 0);
  int addresses[tiles];
#pragma unroll
  for (int tile = 0; tile < tiles; ++tile) {
    addresses[tile] = group.address(slice, first_unit + 16 * tile, own_row);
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

template <Arithmetic arithmetic, Cell cell, int count, class Group>
__device__ __forceinline__ void apply_gates(const SweepArgs& args, const Group& group) {
  using State = BackwardCell<arithmetic, cell>;
  constexpr int each_packet = Elements<arithmetic>::each_packet / 4;
  const SweepPlan& plan = args.plan;
  Clock clock(args, !direction_of(args), gate_count<cell>);
  State cells[count];
  int reads[count], writes[count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const Seat seat(args, i);
    cells[i].start(args, seat, clock);
    const int unit = seat.own_unit, row = min(seat.own_row, plan.rows - 1);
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
    for_all(cells, [&](State& each) { each.record(args, clock); });
    clock.advance();
    for_all(cells, [&](State& each) { each.follow(clock); });
    if (clock.left > 1) for_all(cells, [&](State& each) { each.fetch(args, clock, 1); });
    if (clock.left > prefetch_steps) {
      for_all(cells, [&](State& each) { each.call_ahead(args, clock); });
    }

    const auto* partial = reinterpret_cast<const float*>(group.sums(step));
    group.template receive<packets_in_flight<count>>(step);
    float sums[count];
    add_terms<count <= 2 ? 8 : 4>(sums, partial, reads, plan.terms, 4 * plan.term_packets());
#pragma unroll
    for (int i = 0; i < count; ++i) cells[i].absorb(sums[i]);
  }
#pragma unroll
  for (int i = 0; i < count; ++i) cells[i].finish(args, Seat(args, i));
}

template <Arithmetic arithmetic, Cell cell, Exchange exchange>
__global__ void __launch_bounds__(sweep_threads, 1) sweep_backward(const SweepArgs args) {
  if constexpr (is_compiled(exchange)) {
    const Scatter<exchange> group(args);
    if (multiplies(args.plan)) {
      Staged staged;
      stage<arithmetic>(staged, args, gate_count<cell>);
      with_constant<std::size(backward_fragments)>(args.plan.shape, [&](auto shape) {
        constexpr Fragments fragments = backward_fragments[shape()];
        multiply<arithmetic, fragments.tiles, fragments.depth>(args, group, staged);
      });
    } else {
      with_constant<most_cells_a_thread>(args.plan.cells_a_thread - 1, [&](auto last) {
        apply_gates<arithmetic, cell, last() + 1>(args, group);
      });
    }
    group.close();
  }
}

template <Cell cell, Exchange exchange>
struct Family {
  static SweepKernel kernel() {
    return sweep_backward<Arithmetic::UNSPOOL_ARITHMETIC, cell, exchange>;
  }
};

}  // namespace

template <>
SweepKernel backward_sweep<Arithmetic::UNSPOOL_ARITHMETIC>(Cell cell, Exchange exchange) {
  return find_kernel<Family>(cell, exchange);
}

}  // namespace unspool::cuda
