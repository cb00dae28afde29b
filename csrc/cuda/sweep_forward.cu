// The forward time loop of an LSTM or GRU layer, in one launch.
#include "cuda/sweep.cuh"

namespace unspool::cuda {
namespace {

template <Arithmetic arithmetic, Cell cell>
class ForwardCell {
  using E = Elements<arithmetic>;
  static constexpr int gates = gate_count<cell>;
  static constexpr bool lstm = cell == Cell::lstm;

 public:
  __device__ void start(const SweepArgs& args, const Seat& seat, const Clock& clock) {
    track_.start(args, seat, clock, gates);
    const LayerDirection d = own_direction(args);
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      const int at = gate * args.hidden + seat.unit;
      bias_[gate] = E::read(d.bias_ih, at);
      bias_[lstm || gate < 2 ? gate : 3] += E::read(d.bias_hh, at);
    }
    if (seat.exists) {
      h_ = E::read(d.h_in, seat.state);
      if (lstm) c_ = E::read(d.c_in, seat.state);
    }
    fetch(args, clock, 0);
    prepare(clock);
  }

  __device__ unsigned operand() const { return E::operand(E::encode(h_)); }

  /// All that the other blocks wait for. `sums` are the gates' recurrent products.
  __device__ void advance(float4 sums) {
    if (cut_) {
      sums = {};
      h_ = c_ = 0;
    }
    before_ = h_;
    float h;
    gate_[0] = quick_sigmoid(input_[0] + sums.x);
    gate_[1] = quick_sigmoid(input_[1] + sums.y);
    if constexpr (lstm) {
      gate_[2] = quick_tanh(input_[2] + sums.z);
      gate_[3] = quick_sigmoid(input_[3] + sums.w);
      extra_ = c_;
      const float c = gate_[1] * c_ + gate_[0] * gate_[2];
      h = gate_[3] * quick_tanh(c);
      c_ = live_ ? c : c_;
    } else {
      extra_ = sums.z + bias_[3];
      gate_[2] = quick_tanh(input_[2] + gate_[0] * extra_);
      h = gate_[2] + gate_[1] * (h_ - gate_[2]);
    }
    h_ = live_ ? h : h_;
  }

  __device__ void output(const SweepArgs& args, const Clock& clock) const {
    if (track_.exists()) E::write(args.y, track_.at(clock).y, live_ ? h_ : 0);
  }

  __device__ void record(const SweepArgs& args, const Clock& clock) const {
    if (!track_.exists()) return;
    const Indices at = track_.at(clock);
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      E::write(args.gates, at.gates + gate * args.hidden, gate_[gate]);
    }
    E::write(args.states, at.single, live_ ? before_ : 0);
    E::write(args.extras, at.single, extra_);
  }

  /// Follows the clock to the step whose inputs were fetched.
  __device__ void follow(const Clock& clock) {
    track_.advance(clock);
    prepare(clock);
  }

  __device__ void fetch(const SweepArgs& args, const Clock& clock, int ahead) {
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      fetched_[gate] = E::fetch(args.gates, track_.at(clock, ahead).gates + gate * args.hidden);
    }
    track_.fetch_reset(args, clock, ahead);
  }

  /// Neighbours share a line of the cache, so each asks for another gate.
  __device__ void call_ahead(const SweepArgs& args, const Clock& clock) const {
    const int gate = min(lane() % 4, gates - 1);
    prefetch(E::address(args.gates, track_.at(clock, prefetch_steps).gates + gate * args.hidden));
  }

  __device__ void finish(const SweepArgs& args, const Seat& seat) const {
    if (!seat.exists) return;
    const LayerDirection d = own_direction(args);
    E::write(d.h_out, seat.state, h_);
    if (lstm) E::write(d.c_out, seat.state, c_);
  }

 private:
  __device__ void prepare(const Clock& clock) {
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) input_[gate] = E::decode(fetched_[gate]) + bias_[gate];
    for_all(input_, [](float& value) { settle(value); });
    live_ = track_.is_live(clock);
    cut_ = track_.is_cut(clock);
  }

  Track track_;
  /// A GRU keeps gate n's recurrent bias apart, as a fourth.
  float bias_[4] = {};
  float h_ = 0, c_ = 0;
  typename E::Bits fetched_[gates];
  float input_[gates];
  bool live_, cut_;
  float gate_[gates], before_, extra_;
};

/// Each pair of tiles has all gates of eight units, so that one packet of sums serves a cell.
[[maybe_unused]] __device__ int first_unit_of(const SweepPlan& plan) {
  return band_of(plan) * 4 * plan.fragments.tiles + lane() / 4;
}

template <Arithmetic arithmetic>
__device__ __forceinline__ void stage(Staged& staged, const SweepArgs& args, int gates) {
  using E = Elements<arithmetic>;
  const void* matrix = own_direction(args).weight_hh;
  const int first_unit = blockIdx.x * args.plan.units + first_unit_of(args.plan);
  const auto loader = [&](auto read) {
    return [&, read](int tile, int half, int packet) {
      const int gate = tile % 2 * 2 + half, unit = first_unit + tile / 2 * 8;
      const int k = packet * E::each_packet;
      return read((gate * args.hidden + unit) * args.hidden + k,
                  gate < gates && unit < args.hidden ? args.hidden - k : 0);
    };
  };
  if (args.hidden % E::each_packet == 0 && reinterpret_cast<std::uintptr_t>(matrix) % 16 == 0) {
    staged.fill<arithmetic, 8>(
        args.plan, loader([&](int at, int count) {
          const uint4 p =
              count > 0 ? *reinterpret_cast<const uint4*>(E::address(matrix, at)) : uint4{};
          return Words{{p.x, p.y, p.z, p.w}};
        }));
  } else {
    staged.fill<arithmetic, 2>(args.plan, loader([&](int at, int count) {
                                 return words_of<arithmetic>([&](int i) {
                                   return i < count ? E::fetch(matrix, at + i) : 0;
                                 });
                               }));
  }
}

template <Arithmetic arithmetic, int tiles, int depth, class Group>
__device__ __forceinline__ void multiply(const SweepArgs& args, const Group& group,
                                         const Staged& staged) {
  const SweepPlan& plan = args.plan;
  const Weights<arithmetic, tiles, depth> weights(staged);
  const int slice = slice_of(plan), first_unit = first_unit_of(plan);
  const int pitch = plan.units + 1, own_row = lane() % 4 * 2;
  const int written = (slice * plan.rows + own_row) * pitch + first_unit;
  const int first_place = weights.place(plan, slice, 0);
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
          partial[row * pitch + 8 * pair] = {a[0], a[2], b[0], b[2]};
        }
      }
      if ((first += 8) >= plan.rows) break;
      operand = group.operand(step) + weights.place(plan, slice, first);
    }
    meet();
  }
}

template <Arithmetic arithmetic, Cell cell, int count, class Group>
__device__ __forceinline__ void apply_gates(const SweepArgs& args, const Group& group) {
  const SweepPlan& plan = args.plan;
  const int pitch = plan.units + 1;
  Clock clock(args, direction_of(args), gate_count<cell>);
  ForwardCell<arithmetic, cell> cells[count];
  int reads[count], addresses[count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const Seat seat(args, i);
    cells[i].start(args, seat, clock);
    reads[i] = min(seat.own_row, plan.rows - 1) * pitch + seat.own_unit;
    addresses[i] = group.address(seat.own_unit, seat.own_row);
  }
  const auto send = [&](int step) {
#pragma unroll
    for (int i = 0; i < count; ++i) group.send(step, addresses[i], cells[i].operand());
    group.flush();
  };

  send(0);
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    if (clock.left > 1) for_all(cells, [&](auto& each) { each.fetch(args, clock, 1); });
    if (clock.left > prefetch_steps) {
      for_all(cells, [&](auto& each) { each.call_ahead(args, clock); });
    }
    group.template deliver<packets_in_flight<count>>(step);
    const auto* partial = reinterpret_cast<const float4*>(group.sums(step));
    meet();
    float4 sums[count];
    add_terms<count <= 2 ? 4 : 2>(sums, partial, reads, plan.terms, plan.rows * pitch);
#pragma unroll
    for (int i = 0; i < count; ++i) cells[i].advance(sums[i]);
    if (clock.left > 1) send(step + 1);
    for_all(cells, [&](auto& each) { each.output(args, clock); });
    if (args.states) for_all(cells, [&](auto& each) { each.record(args, clock); });
    clock.advance();
    for_all(cells, [&](auto& each) { each.follow(clock); });
  }
#pragma unroll
  for (int i = 0; i < count; ++i) cells[i].finish(args, Seat(args, i));
}

template <Arithmetic arithmetic, Cell cell, Exchange exchange>
__global__ void __launch_bounds__(sweep_threads, 1) sweep_forward(const SweepArgs args) {
  if constexpr (is_compiled(exchange)) {
    const Broadcast<exchange, typename Elements<arithmetic>::Bits> group(args);
    if (multiplies(args.plan)) {
      Staged staged;
      stage<arithmetic>(staged, args, gate_count<cell>);
      with_constant<std::size(forward_fragments)>(args.plan.shape, [&](auto shape) {
        constexpr Fragments fragments = forward_fragments[shape()];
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
    return sweep_forward<Arithmetic::UNSPOOL_ARITHMETIC, cell, exchange>;
  }
};

}  // namespace

template <>
SweepKernel forward_sweep<Arithmetic::UNSPOOL_ARITHMETIC>(Cell cell, Exchange exchange) {
  return find_kernel<Family>(cell, exchange);
}

}  // namespace unspool::cuda
