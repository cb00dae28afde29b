// Recurrent operators on the CPU: packs the batch, and runs the sweeps of each layer.
#include "base/dropout.h"
#include "cpu/engine.h"
#include "cpu/gradients.h"
#include "cpu/sweep.h"
#include "engine/trace.h"

namespace unspool::cpu {
namespace {

/// The tape holds the rows that each sweep saved, and then the output of every layer but the last.
/// These count the values of one row.
struct TapeLayout {
  Index sweep, all_sweeps, total;

  explicit TapeLayout(const RnnProblem& p) {
    const cells::Shape shape = p.shape();
    sweep = (shape.values() + shape.has_c() + (p.projection > 0)) * p.hidden;
    all_sweeps = p.layers * p.directions * sweep;
    total = all_sweeps + (p.layers - 1) * p.output();
  }
};

template <class T>
class Pass {
 public:
  Pass(const RnnProblem& p, const RnnOperands& data, void* tape, const Packing& packing,
       Workspace& workspace)
      : p_(p),
        data_(data),
        tape_(static_cast<T*>(tape)),
        packing_(packing),
        workspace_(workspace),
        initial_(sequences_of(maps_.initial)),
        final_(sequences_of(maps_.final)) {}

  void forward(const RnnResults<Tensor>& out) {
    if (p_.ragged()) {
      // Empty sequences pass their state through, and the others overwrite theirs.
      assign(out.h, data_.h0, {});
      assign(out.c, data_.c0, {});
    }
    plan(false);
    // Layers write to two buffers in turn, of which the caller's y may be one.
    const Matrix<T> turns[] = {is_packed(out.y) ? packed(out.y) : take(p_.output()),
                               take(p_.layers > 1 && (!tape_ || mask_.active()) ? p_.output() : 0)};
    Matrix<const T> x = read(data_.x);
    for (Index layer = 0; layer < p_.layers; ++layer) {
      const Index above = p_.layers - 1 - layer;
      const Matrix<T> y = above && tape_ ? saved_output(layer) : turns[above % 2];
      run(layer, [&](const Worker<T>& worker, Index slot, Index column) {
        sweep_forward(
            worker, sweep(slot, x, y),
            {y.from(0, column), states(out.h, final_, slot), states(out.c, final_, slot)});
      });
      x = above && mask_.active() ? drop(turns[above % 2], y, layer) : y;
    }
    deliver(out.y, x);
  }

  void backward(const Recurrent::Backward& data) {
    const RnnGradients& wanted = data.gradients;
    if (p_.ragged()) {
      pass_through(wanted.h0, data.incoming.h);
      pass_through(wanted.c0, data.incoming.c);
    }
    plan(true);
    // A layer's sweeps are done with dy before its dx is written.
    const Matrix<T> inner = take(p_.layers > 1 ? p_.output() : 0);
    const Matrix<T> dropped = take(mask_.active() ? p_.output() : 0);
    const Index sums = shape_.values() * p_.hidden;
    const Matrix<T> both = take(padded<T>(sums + p_.projection), p_.directions);
    const auto d_sums = [&](Index slot) { return both.from(slot % p_.directions * rows_, 0); };

    Matrix<const T> y = read(data.y), dy = read(data.incoming.y);
    for (Index layer = p_.layers; layer-- > 0;) {
      Matrix<const T> x = layer ? Matrix<const T>(saved_output(layer - 1)) : read(data_.x);
      if (layer && mask_.active()) x = drop(dropped, x, layer - 1);
      run(layer, [&](const Worker<T>& worker, Index slot, Index column) {
        sweep_backward(worker, sweep(slot, x, y),
                       {dy.from(0, column), states(data.incoming.h, final_, slot),
                        states(data.incoming.c, final_, slot), states(wanted.h0, initial_, slot),
                        states(wanted.c0, initial_, slot), d_sums(slot), d_sums(slot).from(0, sums),
                        wanted.weights.empty() ? nullptr : &wanted.weights[slot]});
      });
      const Matrix<T> dx = layer                 ? inner
                           : !wanted.x           ? Matrix<T>{}
                           : is_packed(wanted.x) ? packed(wanted.x)
                                                 : take(p_.input);
      for (Index slot = layer * p_.directions; slot < (layer + 1) * p_.directions; ++slot) {
        const Sweep<T> s = sweep(slot, x, y);
        if (dx.data) input_gradient<T>(team_, s, d_sums(slot), dx);
        if (wanted.weights.empty()) continue;
        weight_gradients<T>(team_, s, d_sums(slot), wanted.weights[slot], workspace_);
      }
      if (layer == 0) return deliver(wanted.x, dx);
      y = saved_output(layer - 1);
      dy = mask_.active() ? drop(dx, dx, layer - 1) : dx;
    }
  }

 private:
  template <class Void>
  static auto* elements(const View<Void>& t) {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(t.data);
  }

  /// Packed rows, `copies` times over.
  Matrix<T> take(Index width, Index copies = 1) const {
    return {width ? take_aligned<T>(workspace_, copies * rows_ * width) : nullptr, width};
  }

  /// The first layer has a plan of its own, and the others share one.
  void plan(bool backward) {
    for (Index layer = 0; layer < std::min<Index>(p_.layers, 2); ++layer) {
      plans_.emplace_back(p_, layer, backward, team_.size());
    }
    scratch_ = take_aligned<T>(workspace_, std::max(plans_.front().scratch, plans_.back().scratch));
  }

  /// Calls `body(worker, slot, column of y)` on each thread, for each direction of a layer.
  template <class Body>
  void run(Index layer, Body body) const {
    const Plan& plan = layer ? plans_.back() : plans_.front();
    for (Index first = 0; first < p_.directions; first += plan.directions) {
      team_.run(plan.workers(), [&](Thread thread) {
        const Worker<T> worker(p_, plan, thread, scratch_);
        const Index direction = first + worker.direction;
        body(worker, layer * p_.directions + direction, direction * p_.state());
      });
    }
  }

  Sweep<T> sweep(Index slot, Matrix<const T> x, Matrix<const T> y) const {
    const Index direction = slot % p_.directions;
    return {p_,
            packing_,
            direction == 1,
            data_.weights[slot],
            x,
            y.from(0, direction * p_.state()),
            states(data_.h0, initial_, slot),
            states(data_.c0, initial_, slot),
            zeros_.data(),
            {tape_ ? tape_ + slot * rows_ * layout_.sweep : nullptr, layout_.sweep}};
  }

  Matrix<T> saved_output(Index layer) const {
    return {tape_ + rows_ * (layout_.all_sweeps + layer * p_.output()), p_.output()};
  }

  /// The inverse of a map of states: the sequence of each rank, for each direction.
  std::vector<Index> sequences_of(const RowMap<Index>& map) const {
    std::vector<Index> sequences(p_.ragged() ? p_.directions * packing_.pieces() : 0, -1);
    for (Index i = 0; p_.ragged() && i < p_.directions * p_.batch; ++i) {
      if (const Index row = map.row(i / p_.batch, i % p_.batch); row >= 0)
        sequences[row] = i % p_.batch;
    }
    return sequences;
  }

  template <class Void>
  auto states(const View<Void>& t, const std::vector<Index>& sequences, Index slot) const {
    using Result = States<std::remove_pointer_t<decltype(elements(t))>>;
    if (!t) return Result{};
    return Result{{elements(t) + slot * p_.batch * t.shape[2], t.shape[2]},
                  p_.ragged() ? &sequences[slot % p_.directions * packing_.pieces()] : nullptr};
  }

  /// The gradients of the initial states that no sweep reads.
  void pass_through(const Tensor& gradient, const ConstTensor& incoming) const {
    assign(gradient, incoming, {});
    for (Index i = 0; gradient && i < p_.layers * p_.directions * p_.batch; ++i) {
      if (maps_.initial.row(i / p_.batch, i % p_.batch) != discarded_row) continue;
      std::fill_n(elements(gradient) + i * gradient.shape[2], gradient.shape[2], T{0});
    }
  }

  bool is_packed(const ConstTensor& t) const { return !p_.ragged() && is_contiguous(t); }
  Matrix<T> packed(const Tensor& t) const { return {elements(t), t.shape[2]}; }

  /// Calls `visit(row, step, sequence)` for each row of `width` values. Padding has a row below 0.
  template <class Visit>
  void each_row(Index width, Visit visit) const {
    const Index workers = team_.worth(16.0 * static_cast<double>(p_.steps * p_.batch * width));
    team_.run(workers, [&](Thread thread) {
      const Range own = part_of(p_.steps * p_.batch, workers, thread.index);
      for (Index i = own.begin; i < own.end; ++i) {
        const Index t = i / p_.batch, b = i % p_.batch;
        visit(maps_.sequences.row(t, b), t, b);
      }
    });
  }

  Matrix<const T> read(const ConstTensor& padded) const {
    const Index width = padded.shape[2], stride = padded.strides[2];
    if (is_packed(padded)) return {elements(padded), width};
    const Matrix<T> copy = take(width);
    each_row(width, [&](Index row, Index t, Index b) {
      const T* from = elements(padded) + t * padded.strides[0] + b * padded.strides[1];
      for (Index i = 0; row >= 0 && i < width; ++i) copy(row)[i] = from[i * stride];
    });
    return copy;
  }

  void deliver(const Tensor& padded, Matrix<const T> rows) const {
    if (!padded || rows.data == padded.data) return;
    const Index width = padded.shape[2];
    each_row(width, [&](Index row, Index t, Index b) {
      T* to = elements(padded) + t * padded.strides[0] + b * padded.strides[1];
      row < 0 ? std::fill_n(to, width, T{0}) : std::copy_n(rows(row), width, to);
    });
  }

  Matrix<T> drop(Matrix<T> target, Matrix<const T> source, Index layer) const {
    each_row(p_.output(), [&](Index row, Index t, Index b) {
      const Index first = ((layer * p_.steps + t) * p_.batch + b) * p_.output();
      for (Index i = 0; row >= 0 && i < p_.output(); ++i) {
        target(row)[i] = source(row)[i] * static_cast<T>(mask_.keeps(first + i) * mask_.gain);
      }
    });
    return target;
  }

  const RnnProblem& p_;
  const RnnOperands& data_;
  T* tape_;
  const Packing& packing_;
  Workspace& workspace_;
  const Index rows_ = packing_.rows();
  const RowMaps<Index> maps_ = packing_.maps(packing_.tables.data());
  const std::vector<Index> initial_, final_;
  const std::vector<T> zeros_ = std::vector<T>(p_.state());
  const cells::Shape shape_ = p_.shape();
  const TapeLayout layout_{p_};
  const DropoutMask mask_{p_.dropout};
  const Team team_{workspace_.threads()};
  std::vector<Plan> plans_;
  T* scratch_ = nullptr;
};

class CpuRnn final : public RnnEngine {
 public:
  std::string_view name() const override { return "cpu"; }
  Device::Kind device() const override { return Device::Kind::cpu; }
  Refusal refusal(const RnnProblem& p, int) const override { return refuse_dtype(p.dtype); }

  TapeSize tape_size(const RnnProblem& p) const override {
    return {TapeLayout(p).total * width_of(p.dtype), 0};
  }

  std::shared_ptr<void> forward(const RnnProblem& p, int, const Recurrent::Forward& data,
                                Workspace& workspace) const override {
    const Span span("rnn_forward", name(), "", p, {});
    const Packing packing(p);
    const Index bytes = p.training ? tape_size(p).of(packing.rows()) : 0;
    const auto tape = workspace.tape(bytes);
    prefer_huge_pages(tape.get(), bytes);
    with_real(p.dtype, [&](auto real) {
      Pass<decltype(real)>(p, data, tape.get(), packing, workspace).forward(data.out);
    });
    return tape;
  }

  void backward(const RnnProblem& p, int, const Recurrent::Backward& data, void* tape,
                Workspace& workspace) const override {
    const Span span("rnn_backward", name(), "", p, {});
    with_real(p.dtype, [&](auto real) {
      Pass<decltype(real)>(p, data, tape, Packing(p), workspace).backward(data);
    });
  }
};

}  // namespace

const RnnEngine& rnn_engine() {
  static const CpuRnn engine;
  return engine;
}

}  // namespace unspool::cpu
