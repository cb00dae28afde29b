#include "cuda/rnn_layers.h"

#include <limits>

#include "cuda/batch_sums.h"
#include "cuda/loop.h"
#include "cuda/slab.h"
#include "cuda/sweeper.h"
#include "engine/trace.h"
#include "gpu/lengths.h"
#include "gpu/masks.h"
#include "gpu/rows.h"

namespace unspool::cuda {
namespace {

constexpr Index index_limit = std::numeric_limits<int>::max();

class Pass {
 public:
  Pass(const RnnProblem& p, const Schedule& schedule, bool backward, Workspace& workspace)
      : p_(p), schedule_(schedule), backward_(backward), workspace_(workspace) {
    args_.steps = narrow(p.steps);
    args_.batch = narrow(p.batch);
    args_.hidden = narrow(p.hidden);
    args_.directions = narrow(p.directions);
    args_.layers = schedule.layers;
    if (schedule.sweep) scratch_.add(mailbox_, mailbox_bytes(*schedule.sweep, backward, p.steps));
  }

  std::shared_ptr<void> forward(const Recurrent::Forward& data) {
    std::shared_ptr<void> tape;
    if (p_.training) {
      const Slab slab = tape_layout();
      tape = workspace_.tape(slab.size());
      slab.place(tape.get());
    } else {
      scratch_.add(gates_, schedule_.fuses(p_, 0) ? 0 : bytes(p_.directions * width_));
      scratch_.add(masks_, mask_bytes());
      add_between();
    }
    scratch_.place(workspace_.take(scratch_.size()));
    if (p_.ragged()) write_masks(data);

    const void* x = is_contiguous(data.x) ? data.x.data : dense_copy(data.x).data;
    const auto output = [&](Index layer) {
      return p_.training ? saved_output(layer) : between(layer);
    };
    for (Index first = 0; first < p_.layers; first += height_) {
      const Index last = first + height_ - 1;
      point_at_tape(first);
      for (Index layer = first; layer <= last; ++layer) {
        const Tensor y =
            layer + 1 == p_.layers ? data.out.y : sequences(output(layer), p_.output());
        for (Index d = 0; d < p_.directions; ++d) {
          Slot& slot = fill_slot(layer, d, data, {y, data.h0, data.c0}, data.out.h, data.out.c);
          slot.source = x, slot.target = columns_of(y, d);
        }
        if (!schedule_.fuses(p_, layer)) multiply_input(layer, x, data);
        x = y.data;
      }
      if (height_ > 1) blank(output(first));
      run_time_loop();
      if (last + 1 < p_.layers) drop(output(last), last);
    }
    return tape;
  }

  void backward(const Recurrent::Backward& data, void* tape) {
    tape_layout().place(tape);
    find_masks();
    const RnnGradients& wanted = data.gradients;
    void* dx = wanted.x.data;
    add_between();
    scratch_.add(dx, wanted.x && !is_contiguous(wanted.x) ? bytes(p_.input) : 0);
    scratch_.add(args_.recurrent_gradients,
                 shape_.summed < shape_.gates ? bytes(slots_ * width_) : 0);
    scratch_.add(args_.projected_gradients, bytes(slots_ * p_.projection));
    if (p_.plain_tape) {
      scratch_.add(args_.gate_gradients, bytes(slots_ * width_));
      scratch_.add(args_.unprojected, p_.projection ? bytes(slots_ * p_.hidden) : 0);
    }
    scratch_.add(args_.step_sums, slots_ * p_.batch * summed_parts() * p_.hidden *
                                      std::max<Index>(4, width_of(p_.dtype)));
    scratch_.place(workspace_.take(scratch_.size()));

    const ConstTensor dy =
        is_readable(data.incoming.y) ? data.incoming.y : dense_copy(data.incoming.y);
    const auto below = [&](Index layer) { return layer ? between(layer - 1) : dx; };
    for (Index first = p_.layers - height_; first >= 0; first -= height_) {
      point_at_tape(first);
      for (Index layer = first; layer < first + height_; ++layer) {
        const ConstTensor own =
            layer + 1 == p_.layers ? dy : sequences(between(layer), p_.output());
        for (Index d = 0; d < p_.directions; ++d) {
          Slot& slot = fill_slot(layer, d, data, {own, data.incoming.h, data.incoming.c}, wanted.h0,
                                 wanted.c0);
          slot.source = columns_of(own, d), slot.target = below(layer);
        }
      }
      if (height_ > 1) blank(between(first));
      run_time_loop();

      const Span span("gradient_products", "cuda", algorithm_, p_, stream_);
      if (!wanted.weights.empty())
        weight_gradients(first, data.x, &wanted.weights[first * p_.directions]);
      for (Index d = 0; below(first) && !schedule_.fuses(p_, first) && d < p_.directions; ++d) {
        multiply(below(first), matrix(args_.gate_gradients, d, width_),
                 input_weights(data, first, d), d > 0);
      }
      if (first) drop(below(first), first - 1);
    }
    // The gates' gradients are zero in the padding, but a weight may be NaN.
    if (dx && args_.lengths && !schedule_.fuses(p_, 0)) zero_padding(sequences(dx, p_.input));
    if (dx != wanted.x.data) gpu::unpack_rows(wanted.x, dx, nullptr, {p_.batch}, stream_);
  }

 private:
  Index bytes(Index features) const { return rows_ * features * width_of(p_.dtype); }

  /// Of an array that has so many features for each slot or layer. Null stays null.
  void* part(void* array, Index number, Index features) const {
    return array ? advance(array, number * bytes(features)) : nullptr;
  }

  Matrix matrix(void* array, Index slot, Index features) const {
    return {part(array, slot, features), rows_, features};
  }

  Matrix input_weights(const RnnOperands& data, Index layer, Index direction) const {
    return {data.weights[layer * p_.directions + direction].weight_ih.data, width_,
            p_.input_of(layer)};
  }

  Tensor sequences(void* data, Index features) const {
    return {data, p_.dtype, p_.device, {p_.steps, p_.batch, features}};
  }

  /// `layers_tape_size` bounds it. `LayerArgs` describes the first three, which have every slot.
  Slab tape_layout() {
    const Index slots = p_.layers * p_.directions;
    Slab slab;
    slab.add(gates_, bytes(slots * width_));
    slab.add(states_, bytes(slots * p_.state()));
    slab.add(extras_, has_extras(shape_) ? bytes(slots * p_.hidden) : 0);
    slab.add(outputs_, bytes((p_.layers - 1) * p_.output()));
    slab.add(masks_, mask_bytes());
    return slab;
  }

  /// After dropout, of a layer that is not the last.
  void* saved_output(Index layer) const { return part(outputs_, layer, p_.output()); }

  /// What passes between a layer and the next, if no tape has it. One array serves them all, unless
  /// a loop reads one while it writes another.
  void add_between() {
    scratch_.add(between_, bytes(std::min(p_.layers - 1, kept_apart_) * p_.output()));
  }
  void* between(Index layer) const { return part(between_, layer % kept_apart_, p_.output()); }

  /// Marks what the layers of a stack will pass to each other as not yet written.
  void blank(void* first) const {
    fill_bytes(first, 0xFF, bytes((height_ - 1) * p_.output()), stream_);
  }

  void point_at_tape(Index layer) {
    const Index slot = p_.training ? layer * p_.directions : 0;
    args_.gates = part(gates_, slot, width_);
    args_.states = part(states_, slot, p_.state());
    args_.extras = part(extras_, slot, p_.hidden);
    if (p_.plain_tape) return;
    args_.gate_gradients = args_.gates;
    args_.unprojected = args_.extras;
  }

  template <class Void>
  Void* columns_of(const View<Void>& y, Index direction) const {
    return advance(y.data, direction * p_.state() * width_of(p_.dtype));
  }

  /// All but its source and target. `given.y` is the layer's output, or its gradient.
  Slot& fill_slot(Index layer, Index direction, const RnnOperands& data,
                  const RnnResults<ConstTensor>& given, const Tensor& h, const Tensor& c) {
    const Index number = layer * p_.directions + direction;
    const auto own = [&](const auto& states) { return slice(states, number, 1).data; };
    Slot& slot = args_.slots[number % slots_];
    for (int which = 0; which < member_count; ++which) {
      member(slot.weights, which) = member(data.weights[number], which).data;
    }
    slot.h_in = own(given.h), slot.c_in = own(given.c), slot.h_out = own(h), slot.c_out = own(c);
    slot.step_stride = given.y.strides[0], slot.batch_stride = given.y.strides[1];
    slot.input = schedule_.fuses(p_, layer) ? narrow(p_.input_of(layer)) : 0;
    return slot;
  }

  /// Only the lowest layer of a stack can need this.
  void multiply_input(Index layer, const void* x, const RnnOperands& data) const {
    const Span span("input_projection", "cuda", algorithm_, p_, stream_);
    for (Index d = 0; d < p_.directions; ++d) {
      multiply(part(args_.gates, d, width_), {x, rows_, p_.input_of(layer)},
               input_weights(data, layer, d).t());
    }
  }

  /// The masks are the lengths and then the resets' bits, as far as there are any.
  Index length_words() const { return p_.has_lengths() ? p_.batch : 0; }
  Index reset_words() const {
    return p_.has_resets() ? ceil_div(p_.batch * (p_.steps + 1), 32) : 0;
  }
  Index mask_bytes() const { return 4 * (length_words() + reset_words()); }

  std::pair<std::int32_t*, std::int32_t*> find_masks() {
    auto* words = static_cast<std::int32_t*>(masks_);
    auto* lengths = p_.has_lengths() ? words : nullptr;
    auto* bits = p_.has_resets() ? words + length_words() : nullptr;
    args_.lengths = lengths;
    args_.resets = bits;
    return {lengths, bits};
  }

  void write_masks(const RnnOperands& data) {
    const auto [lengths, bits] = find_masks();
    std::vector<std::int32_t> words(p_.lengths.begin(), p_.lengths.end());
    const std::size_t first = words.size();
    if (!p_.resets.empty()) words.resize(first + reset_words());
    for (const Reset& reset : p_.resets) {
      const Index bit = reset.sequence * (p_.steps + 1) + reset.step;
      words[first + bit / 32] |= static_cast<std::int32_t>(1u << bit % 32);
    }
    gpu::upload(first ? lengths : bits, words, stream_);
    if (!p_.masks_on_gpu()) return;
    gpu::gather(gpu::RecurrentMasks{Numbers::of(data.lengths), Numbers::of(data.resets), p_.steps,
                                    p_.batch, lengths, bits},
                stream_);
  }

  static bool is_readable(const ConstTensor& t) {
    const Index reach = t.shape[0] * std::abs(t.strides[0]) + t.shape[1] * std::abs(t.strides[1]);
    return t.strides[2] == 1 && reach + t.shape[2] <= index_limit;
  }

  Tensor dense_copy(const ConstTensor& t) {
    const Tensor copy = workspace_.tensor(t.dtype, t.shape);
    gpu::pack_rows(copy.data, t, {p_.batch}, stream_);
    return copy;
  }

  /// The padding may hold NaN, which its gradients of zero would not cancel.
  const void* without_padding(const ConstTensor& x) {
    if (!args_.lengths) return is_contiguous(x) ? x.data : dense_copy(x).data;
    const Tensor copy = dense_copy(x);
    zero_padding(copy);
    return copy.data;
  }

  void zero_padding(const Tensor& t) const {
    gpu::zero_padding(swap_axes(with_full_rank(swap_axes(t, 0, 1)), 0, 1), args_.lengths, stream_);
  }

  void multiply(void* out, const Matrix& a, const Matrix& b, bool add = false) const {
    gemm(out, a, b, add, p_, workspace_);
  }

  void run_time_loop() const {
    constexpr const char* names[2][3] = {{"forward_sweep", "forward_tiles", "forward_steps"},
                                         {"backward_sweep", "backward_tiles", "backward_steps"}};
    const Span span(names[backward_][schedule_.sweep   ? 0
                                     : schedule_.tiles ? 1
                                                       : 2],
                    "cuda", algorithm_, p_, stream_);
    if (schedule_.sweep)
      return run_sweep(p_, backward_, *schedule_.sweep, args_, mailbox_, stream_);
    run_loop(p_, backward_, schedule_.tiles, args_, workspace_);
  }

  void drop(void* values, Index layer) const {
    const DropoutMask mask(p_.dropout);
    if (!mask.active()) return;
    gpu::drop_rows(values, values, p_.dtype, {p_.steps, p_.batch, p_.output()}, {p_.batch}, mask,
                   layer * rows_ * p_.output(), stream_);
  }

  /// Of the layers of the last loop, from `first` on. `out` is that of their first slot.
  void weight_gradients(Index first, const ConstTensor& x, const LayerTensors* out) {
    const void* lowest = first ? saved_output(first - 1) : without_padding(x);
    const bool apart = shape_.summed < shape_.gates;
    for (Index slot = 0; slot < slots_; ++slot) {
      const Index layer = first + slot / p_.directions;
      const Matrix input_side = matrix(args_.gate_gradients, slot, width_);
      const Matrix recurrent_side =
          apart ? matrix(args_.recurrent_gradients, slot, width_) : input_side;
      const LayerTensors& own = out[slot];
      multiply(own.weight_ih.data, input_side.t(),
               {layer == first ? lowest : saved_output(layer - 1), rows_, p_.input_of(layer)});
      multiply(own.weight_hh.data, recurrent_side.t(), matrix(args_.states, slot, p_.state()));
      if (p_.projection) {
        multiply(own.weight_hr.data, matrix(args_.projected_gradients, slot, p_.projection).t(),
                 matrix(args_.unprojected, slot, p_.hidden));
      }
      if (!p_.bias || schedule_.sweep) continue;
      sum_rows(own.bias_ih.data, input_side, p_, workspace_);
      apart ? sum_rows(own.bias_hh.data, recurrent_side, p_, workspace_)
            : assign(own.bias_hh, own.bias_ih, stream_);
    }
    if (schedule_.sweep ? p_.bias : shape_.normalised) add_up_step_sums(out);
  }

  /// Those of `LayerArgs::step_sums`.
  int summed_parts() const { return schedule_.sweep ? shape_.values() : 2 * shape_.norms(); }

  void add_up_step_sums(const LayerTensors* out) const {
    BatchSums sums{args_.step_sums, p_.dtype, narrow(slots_), args_.batch, summed_parts(),
                   args_.hidden,    {}};
    const auto of_gate = [&](const Tensor& t, int gate) {
      return gate < 0 ? nullptr : advance(t.data, gate * p_.hidden * width_of(p_.dtype));
    };
    for (int slot = 0; slot < sums.slots; ++slot) {
      const LayerTensors& own = out[slot];
      auto& targets = sums.targets[slot];
      for (int value = 0; schedule_.sweep && value < sums.parts; ++value) {
        targets[value][0] = of_gate(own.bias_ih, shape_.input_gate(value));
        targets[value][1] = of_gate(own.bias_hh, shape_.recurrent_gate(value));
      }
      for (int i = 0, count = shape_.norms(); i < count; ++i) {
        const bool of_c = i == shape_.gates;
        targets[i][0] = of_c ? own.cell_norm_weight.data : of_gate(own.gate_norm_weight, i);
        targets[count + i][0] = of_c ? own.cell_norm_bias.data : of_gate(own.gate_norm_bias, i);
      }
    }
    add_up(sums, stream_);
  }

  const RnnProblem& p_;
  const Schedule& schedule_;
  const bool backward_;
  Workspace& workspace_;
  const Stream stream_ = workspace_.stream();
  const cells::Shape shape_ = p_.shape();
  const std::string_view algorithm_ = schedule_.sweep || schedule_.tiles ? "" : "stepwise";
  const Index rows_ = p_.steps * p_.batch, width_ = p_.gates() * p_.hidden;
  /// The layers and the slots of one loop.
  const Index height_ = schedule_.layers, slots_ = height_ * p_.directions;
  const Index kept_apart_ = schedule_.fuses(p_, 1) ? 2 * height_ : 1;
  Slab scratch_;
  LayerArgs args_{};
  void *gates_ = nullptr, *states_ = nullptr, *extras_ = nullptr, *outputs_ = nullptr;
  void *masks_ = nullptr, *between_ = nullptr, *mailbox_ = nullptr;
};

}  // namespace

TapeSize layers_tape_size(const RnnProblem& p) {
  const Index own = p.directions * (p.gates() + has_extras(p.shape())) * p.hidden + p.output();
  const Index numbers = p.layers * own + (p.layers - 1) * p.output();
  // A row has at most one length and two bits of the masks. Each array is rounded up.
  return {numbers * width_of(p.dtype) + 5, 6 * Slab::alignment};
}

std::shared_ptr<void> layers_forward(const RnnProblem& p, const Schedule& schedule,
                                     const Recurrent::Forward& data, Workspace& workspace) {
  return Pass(p, schedule, false, workspace).forward(data);
}

void layers_backward(const RnnProblem& p, const Schedule& schedule, const Recurrent::Backward& data,
                     void* tape, Workspace& workspace) {
  Pass(p, schedule, true, workspace).backward(data, tape);
}

}  // namespace unspool::cuda
