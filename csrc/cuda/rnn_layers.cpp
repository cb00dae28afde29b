#include "cuda/rnn_layers.h"

#include <limits>

#include "cuda/gemm.h"
#include "cuda/launch.h"
#include "cuda/slab.h"
#include "cuda/stepwise.h"
#include "cuda/sweeper.h"
#include "engine/trace.h"
#include "gpu/lengths.h"
#include "gpu/masks.h"
#include "gpu/rows.h"

namespace unspool::cuda {
namespace {

constexpr Index index_limit = std::numeric_limits<int>::max();

/// See `LayerArgs`. `y` is the output after dropout, unless the layer is the last.
struct LayerTape {
  void *gates = nullptr, *states = nullptr, *extras = nullptr, *y = nullptr;
};

class Pass {
 public:
  Pass(const RnnProblem& p, TimeLoop loop, bool backward, Workspace& workspace)
      : p_(p),
        workspace_(workspace),
        stream_(workspace.stream()),
        sweeper_(loop == TimeLoop::sweep ? Sweeper::of(p, backward) : std::nullopt),
        algorithm_(sweeper_ ? "" : "stepwise"),
        rows_(p.steps * p.batch),
        width_(p.gates() * p.hidden),
        layers_(p.layers) {
    args_.steps = narrow(p.steps);
    args_.batch = narrow(p.batch);
    args_.hidden = narrow(p.hidden);
    args_.directions = narrow(p.directions);
    if (sweeper_) scratch_.add(mailbox_, mailbox_bytes(sweeper_->plan, backward, p.steps));
  }

  std::shared_ptr<void> forward(const Recurrent::Forward& data) {
    std::shared_ptr<void> tape;
    if (p_.training) {
      const Slab slab = tape_layout();
      tape = workspace_.tape(slab.size());
      slab.place(tape.get());
    } else {
      // A layer's input is used up before its sweep starts, so all layers share their arrays.
      scratch_.add(layers_[0].gates, bytes(p_.directions * width_));
      scratch_.add(layers_[0].y, p_.layers > 1 ? bytes(p_.output()) : 0);
      scratch_.add(masks_, mask_bytes());
    }
    scratch_.place(workspace_.take(scratch_.size()));
    if (p_.ragged()) write_masks(data);

    const void* x = is_contiguous(data.x) ? data.x.data : dense_copy(data.x).data;
    for (Index layer = 0; layer < p_.layers; ++layer) {
      const LayerTape& own = layers_[p_.training ? layer : 0];
      const bool last = layer + 1 == p_.layers;
      {
        const Span span("input_projection", "cuda", algorithm_, p_, stream_);
        for (Index d = 0; d < p_.directions; ++d) {
          const Index slot = layer * p_.directions + d;
          const LayerWeights& w = data.weights[slot];
          multiply(part(own.gates, d, width_), {x, rows_, p_.input_of(layer)},
                   Matrix{w.weight_ih.data, width_, p_.input_of(layer)}.t());
          args_.each[d] = {w.weight_hh.data,       w.bias_ih.data,       w.bias_hh.data,
                           state(data.h0, slot),   state(data.c0, slot), state(data.out.h, slot),
                           state(data.out.c, slot)};
          args_.weight_hr[d] = w.weight_hr.data;
        }
      }
      const Tensor y = last ? data.out.y : sequences(own.y, p_.output());
      args_.y = y.data;
      run_time_loop(false, own, y);
      if (!last) drop(own.y, layer);
      x = own.y;
    }
    return tape;
  }

  void backward(const Recurrent::Backward& data, void* tape) {
    tape_layout().place(tape);
    find_masks();
    const RnnGradients& wanted = data.gradients;
    void *between = nullptr, *dx = wanted.x.data;
    scratch_.add(between, p_.layers > 1 ? bytes(p_.output()) : 0);
    scratch_.add(dx, wanted.x && !is_contiguous(wanted.x) ? bytes(p_.input) : 0);
    scratch_.add(args_.recurrent_gates, p_.cell == Cell::gru ? bytes(p_.directions * width_) : 0);
    scratch_.add(args_.projected_gradients, bytes(p_.directions * p_.projection));
    if (p_.plain_tape) {
      scratch_.add(args_.gate_gradients, bytes(p_.directions * width_));
      scratch_.add(args_.unprojected, p_.projection ? bytes(p_.directions * p_.hidden) : 0);
    }
    if (sweeper_) {
      scratch_.add(bias_sums_, p_.directions * p_.batch * 4 * p_.hidden * Index{sizeof(float)});
    }
    scratch_.place(workspace_.take(scratch_.size()));

    ConstTensor dy = is_readable(data.incoming.y) ? data.incoming.y : dense_copy(data.incoming.y);
    for (Index layer = p_.layers; layer-- > 0;) {
      const Index first = layer * p_.directions;
      for (Index d = 0; d < p_.directions; ++d) {
        args_.each[d] = {data.weights[first + d].weight_hh.data,
                         nullptr,
                         nullptr,
                         state(data.incoming.h, first + d),
                         state(data.incoming.c, first + d),
                         state(wanted.h0, first + d),
                         state(wanted.c0, first + d)};
        args_.weight_hr[d] = data.weights[first + d].weight_hr.data;
      }
      args_.dy = dy.data;
      if (!p_.plain_tape) {
        args_.gate_gradients = layers_[layer].gates;
        args_.unprojected = layers_[layer].extras;
      }
      run_time_loop(true, layers_[layer], dy);

      const Span span("gradient_products", "cuda", algorithm_, p_, stream_);
      if (!wanted.weights.empty()) {
        weight_gradients(layer, layer ? layers_[layer - 1].y : without_padding(data.x),
                         &wanted.weights[first]);
      }
      void* below = layer ? between : dx;
      for (Index d = 0; below && d < p_.directions; ++d) {
        multiply(below, matrix(args_.gate_gradients, d, width_),
                 {data.weights[first + d].weight_ih.data, width_, p_.input_of(layer)}, d > 0);
      }
      if (layer) drop(between, layer - 1);
      dy = sequences(between, p_.output());
    }
    // The gates' gradients are zero in the padding, but a weight may be NaN.
    if (dx && args_.lengths) zero_padding(sequences(dx, p_.input));
    if (dx != wanted.x.data) gpu::unpack_rows(wanted.x, dx, nullptr, {p_.batch}, stream_);
  }

 private:
  Index bytes(Index features) const { return rows_ * features * width_of(p_.dtype); }

  void* part(void* array, Index direction, Index features) const {
    return advance(array, direction * bytes(features));
  }

  Matrix matrix(void* array, Index direction, Index features) const {
    return {part(array, direction, features), rows_, features};
  }

  Tensor sequences(void* data, Index features) const {
    return {data, p_.dtype, p_.device, {p_.steps, p_.batch, features}};
  }

  template <class Void>
  static Void* state(const View<Void>& states, Index slot) {
    return slice(states, slot, 1).data;
  }

  /// `layers_tape_size` bounds it.
  Slab tape_layout() {
    Slab slab;
    for (LayerTape& layer : layers_) {
      slab.add(layer.gates, bytes(p_.directions * width_));
      slab.add(layer.states, bytes(p_.output()));
      slab.add(layer.extras, p_.gates() > 1 ? bytes(p_.directions * p_.hidden) : 0);
      slab.add(layer.y, &layer == &layers_.back() ? 0 : bytes(p_.output()));
    }
    slab.add(masks_, mask_bytes());
    return slab;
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

  /// `y` is the output, or its gradient.
  void run_time_loop(bool backward, const LayerTape& layer, const ConstTensor& y) {
    args_.gates = layer.gates;
    args_.states = layer.states;
    args_.extras = layer.extras;
    args_.step_stride = y.strides[0];
    args_.batch_stride = y.strides[1];
    if (sweeper_) {
      const Span span(backward ? "backward_sweep" : "forward_sweep", "cuda", "", p_, stream_);
      sweeper_->run({args_,
                     {},
                     narrow(y.strides[0]),
                     narrow(y.strides[1]),
                     static_cast<float*>(bias_sums_),
                     mailbox_,
                     0},
                    stream_);
    } else {
      const Span span(backward ? "backward_steps" : "forward_steps", "cuda", algorithm_, p_,
                      stream_);
      (backward ? stepwise_backward : stepwise_forward)(p_, args_, workspace_);
    }
  }

  void drop(void* values, Index layer) const {
    const DropoutMask mask(p_.dropout);
    if (!mask.active()) return;
    gpu::drop_rows(values, values, p_.dtype, {p_.steps, p_.batch, p_.output()}, {p_.batch}, mask,
                   layer * rows_ * p_.output(), stream_);
  }

  void weight_gradients(Index layer, const void* x, const LayerTensors* out) const {
    const LayerTape& own = layers_[layer];
    void* recurrent = p_.cell == Cell::gru ? args_.recurrent_gates : args_.gate_gradients;
    BiasArgs biases{static_cast<float*>(bias_sums_),
                    {},
                    {},
                    p_.dtype,
                    args_.batch,
                    args_.hidden,
                    narrow(p_.gates())};
    for (Index d = 0; d < p_.directions; ++d) {
      const Matrix input_side = matrix(args_.gate_gradients, d, width_);
      const Matrix recurrent_side = matrix(recurrent, d, width_);
      multiply(out[d].weight_ih.data, input_side.t(), {x, rows_, p_.input_of(layer)});
      multiply(out[d].weight_hh.data, recurrent_side.t(), matrix(own.states, d, p_.state()));
      if (p_.projection) {
        multiply(out[d].weight_hr.data, matrix(args_.projected_gradients, d, p_.projection).t(),
                 matrix(args_.unprojected, d, p_.hidden));
      }
      biases.bias_ih[d] = out[d].bias_ih.data;
      biases.bias_hh[d] = out[d].bias_hh.data;
      if (p_.bias && !sweeper_) {
        sum_rows(out[d].bias_ih.data, input_side, p_, workspace_);
        sum_rows(out[d].bias_hh.data, recurrent_side, p_, workspace_);
      }
    }
    if (p_.bias && sweeper_) launch_bias_gradients(biases, args_.directions, stream_);
  }

  const RnnProblem& p_;
  Workspace& workspace_;
  Stream stream_;
  /// None if the loop is stepwise.
  std::optional<Sweeper> sweeper_;
  std::string_view algorithm_;
  Index rows_, width_;
  std::vector<LayerTape> layers_;
  Slab scratch_;
  StepwiseArgs args_{};
  void* masks_ = nullptr;
  /// See `SweepArgs`.
  void *mailbox_ = nullptr, *bias_sums_ = nullptr;
};

}  // namespace

Refusal sweep_refusal(const RnnProblem& p) {
  if (p.cell != Cell::lstm && p.cell != Cell::gru) {
    return "it takes a plain RNN only for a single step, with no tape, lengths, resets or dropout";
  }
  if (p.directions * (p.steps + 1) * p.batch * p.gates() * p.hidden > index_limit) {
    return "a layer's gates would have 2^31 elements or more";
  }
  if (!Sweeper::of(p, false) || (p.training && !Sweeper::of(p, true))) {
    return text("the recurrent weights of ", p.hidden, " units do not fit in this GPU's registers");
  }
  return {};
}

TapeSize layers_tape_size(const RnnProblem& p) {
  const Index own = p.directions * (p.gates() + (p.gates() > 1)) * p.hidden + p.output();
  const Index numbers = p.layers * own + (p.layers - 1) * p.output();
  // A row has at most one length and two bits of the masks. Each array is rounded up.
  return {numbers * width_of(p.dtype) + 5, (4 * p.layers + 2) * Slab::alignment};
}

std::shared_ptr<void> layers_forward(const RnnProblem& p, TimeLoop loop,
                                     const Recurrent::Forward& data, Workspace& workspace) {
  return Pass(p, loop, false, workspace).forward(data);
}

void layers_backward(const RnnProblem& p, TimeLoop loop, const Recurrent::Backward& data,
                     void* tape, Workspace& workspace) {
  Pass(p, loop, true, workspace).backward(data, tape);
}

}  // namespace unspool::cuda
