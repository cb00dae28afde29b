// Recurrent operators on the CPU: packs the batch, and runs a sweep for each layer and direction.
// The tape holds what each sweep saved, and then the output of every layer but the last.
#include "base/dropout.h"
#include "cpu/engine.h"
#include "cpu/sweep.h"
#include "engine/trace.h"

namespace unspool::cpu {
namespace {

template <class T>
class Pass {
 public:
  Pass(const RnnProblem& p, const RnnOperands& data, Workspace& workspace)
      : p_(p),
        data_(data),
        workspace_(workspace),
        packing_(p),
        maps_(packing_.maps(packing_.tables.data())),
        mask_(p.dropout) {}

  std::shared_ptr<void> forward(const RnnResults<Tensor>& out) {
    std::shared_ptr<void> tape;
    if (p_.training) {
      tape = workspace_.tape(output_offset(p_.layers - 1) * static_cast<Index>(sizeof(T)));
      tape_ = static_cast<T*>(tape.get());
    }
    // Empty sequences pass their state through, and the others overwrite theirs.
    assign(out.h, data_.h0, {});
    assign(out.c, data_.c0, {});
    Matrix<T> spare[2] = {};
    const auto spare_rows = [&](int which) {
      return spare[which].data ? spare[which] : spare[which] = take(packing_.rows(), p_.output());
    };

    Matrix<const T> x = read(data_.x);
    for (Index layer = 0; layer < p_.layers; ++layer) {
      const bool last = layer + 1 == p_.layers;
      const Matrix<T> y = last && is_packed(out.y) ? Matrix<T>{elements(out.y), p_.output()}
                          : !last && tape_         ? saved_output(layer)
                                                   : spare_rows(layer % 2);
      for (Index direction = 0; direction < p_.directions; ++direction) {
        run_forward(layer * p_.directions + direction, x, y.from(0, direction * p_.state()), out);
      }
      x = y;
      if (!last && mask_.active()) x = drop(spare_rows(layer % 2), y, layer);
    }
    deliver(out.y, x);
    return tape;
  }

  void backward(const Recurrent::Backward& data, void* tape) {
    tape_ = static_cast<T*>(tape);
    const RnnGradients& wanted = data.gradients;
    assign(wanted.h0, data.incoming.h, {});
    assign(wanted.c0, data.incoming.c, {});
    const Index inner_rows = p_.layers > 1 ? packing_.rows() : 0;
    const Matrix<T> inner[] = {take(inner_rows, p_.output()), take(inner_rows, p_.output())};
    const Matrix<T> dropped = take(mask_.active() ? inner_rows : 0, p_.output());

    Matrix<const T> y = read(data.y), dy = read(data.incoming.y);
    for (Index layer = p_.layers; layer-- > 0;) {
      Matrix<const T> x = layer ? Matrix<const T>(saved_output(layer - 1)) : read(data_.x);
      if (layer && mask_.active()) x = drop(dropped, x, layer - 1);
      const Matrix<T> dx = layer                 ? inner[layer % 2]
                           : !wanted.x           ? Matrix<T>{}
                           : is_packed(wanted.x) ? Matrix<T>{elements(wanted.x), p_.input}
                                                 : take(packing_.rows(), p_.input);
      for (Index direction = 0; direction < p_.directions; ++direction) {
        const Index column = direction * p_.state();
        run_backward(layer * p_.directions + direction, x, y.from(0, column), dy.from(0, column),
                     dx, data);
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

  Matrix<T> take(Index rows, Index width) const {
    return {workspace_.take<T>(rows * width), width};
  }

  Index sweep_offset(Index slot) const {
    return slot * packing_.rows() * Sweep<T>::saved_width(p_);
  }
  Index output_offset(Index layer) const {
    return sweep_offset(p_.layers * p_.directions) + layer * packing_.rows() * p_.output();
  }
  Matrix<T> saved_output(Index layer) const { return {tape_ + output_offset(layer), p_.output()}; }

  bool is_packed(const ConstTensor& t) const { return !p_.ragged() && is_contiguous(t); }

  /// Calls `visit(row, step, sequence)` for each packed row.
  template <class Visit>
  void each_row(Visit visit) const {
    for (Index t = 0; t < p_.steps; ++t) {
      for (Index b = 0; b < p_.batch; ++b) {
        if (const Index row = maps_.sequences.row(t, b); row >= 0) visit(row, t, b);
      }
    }
  }

  Matrix<const T> read(const ConstTensor& padded) const {
    const Index width = padded.shape[2];
    if (is_packed(padded)) return {elements(padded), width};
    const Matrix<T> packed = take(packing_.rows(), width);
    each_row([&](Index row, Index t, Index b) {
      const T* from = elements(padded) + t * padded.strides[0] + b * padded.strides[1];
      for (Index i = 0; i < width; ++i) packed.row(row)[i] = from[i * padded.strides[2]];
    });
    return packed;
  }

  void deliver(const Tensor& padded, Matrix<const T> packed) const {
    if (!padded || packed.data == padded.data) return;
    if (!p_.lengths.empty()) assign(padded, {}, {});
    each_row([&](Index row, Index t, Index b) {
      std::copy_n(packed.row(row), padded.shape[2],
                  elements(padded) + t * padded.strides[0] + b * padded.strides[1]);
    });
  }

  Matrix<T> drop(Matrix<T> target, Matrix<const T> source, Index layer) const {
    each_row([&](Index row, Index t, Index b) {
      const Index first = ((layer * p_.steps + t) * p_.batch + b) * p_.output();
      for (Index i = 0; i < p_.output(); ++i) {
        target.row(row)[i] =
            source.row(row)[i] * static_cast<T>(mask_.keeps(first + i) * mask_.gain);
      }
    });
    return target;
  }

  /// One slot of a state by rank. Pieces that get nothing from it get zeros.
  Matrix<T> ranked(const ConstTensor& state, const RowMap<Index>& map, Index slot, Index width,
                   Workspace& scratch) const {
    const Index pieces = packing_.pieces();
    const Matrix<T> rows{scratch.take<T>(pieces * width), width};
    std::fill_n(rows.data, pieces * width, T{0});
    for (Index b = 0; state && b < p_.batch; ++b) {
      const T* own = elements(state) + (slot * p_.batch + b) * width;
      const Index row = map.row(slot, b);
      if (row >= 0) std::copy_n(own, width, rows.row(row - slot * pieces));
    }
    return rows;
  }

  template <class Source>
  void unrank(const Tensor& state, const RowMap<Index>& map, Index slot, Source source) const {
    for (Index b = 0; state && b < p_.batch; ++b) {
      const Index width = state.shape[2], row = map.row(slot, b);
      T* own = elements(state) + (slot * p_.batch + b) * width;
      if (row >= 0) std::copy_n(source(row - slot * packing_.pieces()), width, own);
      if (row == discarded_row) std::fill_n(own, width, T{0});
    }
  }

  Sweep<T> sweep(Index slot, Matrix<const T> x, Matrix<const T> c0, Workspace& scratch) const {
    return {p_,
            packing_,
            slot % p_.directions == 1,
            data_.weights[slot],
            x,
            ranked(data_.h0, maps_.initial, slot, p_.state(), scratch),
            c0,
            static_cast<bool>(data_.h0),
            Sweep<T>::lay_out(p_, packing_.rows(), tape_ ? tape_ + sweep_offset(slot) : nullptr)};
  }

  void run_forward(Index slot, Matrix<const T> x, Matrix<T> y,
                   const RnnResults<Tensor>& out) const {
    Workspace scratch = workspace_.nested();
    const Matrix<T> c = ranked(data_.c0, maps_.initial, slot, p_.hidden, scratch);
    const Sweep<T> s = sweep(slot, x, c, scratch);
    sweep_forward(s, y, c, scratch);
    unrank(out.h, maps_.final, slot, [&](Index rank) { return y.row(s.last_row(rank)); });
    unrank(out.c, maps_.final, slot, [&](Index rank) { return c.row(rank); });
  }

  void run_backward(Index slot, Matrix<const T> x, Matrix<const T> y, Matrix<const T> dy,
                    Matrix<T> dx, const Recurrent::Backward& data) const {
    Workspace scratch = workspace_.nested();
    const RnnGradients& wanted = data.gradients;
    const SweepGradients<T> g{dy, ranked(data.incoming.h, maps_.final, slot, p_.state(), scratch),
                              ranked(data.incoming.c, maps_.final, slot, p_.hidden, scratch), dx,
                              wanted.weights.empty() ? nullptr : &wanted.weights[slot]};
    sweep_backward(
        sweep(slot, x, ranked(data_.c0, maps_.initial, slot, p_.hidden, scratch), scratch), y, g,
        scratch);
    unrank(wanted.h0, maps_.initial, slot, [&](Index rank) { return g.dh.row(rank); });
    unrank(wanted.c0, maps_.initial, slot, [&](Index rank) { return g.dc.row(rank); });
  }

  const RnnProblem& p_;
  const RnnOperands& data_;
  Workspace& workspace_;
  Packing packing_;
  RowMaps<Index> maps_;
  DropoutMask mask_;
  T* tape_ = nullptr;
};

class CpuRnn final : public RnnEngine {
 public:
  std::string_view name() const override { return "cpu"; }
  Device::Kind device() const override { return Device::Kind::cpu; }
  Refusal refusal(const RnnProblem& p, int) const override { return refuse_dtype(p.dtype); }

  TapeSize tape_size(const RnnProblem& p) const override {
    const Index own = p.directions * Sweep<float>::saved_width(p);
    return {(p.layers * own + (p.layers - 1) * p.output()) * width_of(p.dtype), 0};
  }

  std::shared_ptr<void> forward(const RnnProblem& p, int, const Recurrent::Forward& data,
                                Workspace& workspace) const override {
    const Span span("rnn_forward", name(), "", p, {});
    return with_real(p.dtype, [&](auto real) {
      return Pass<decltype(real)>(p, data, workspace).forward(data.out);
    });
  }

  void backward(const RnnProblem& p, int, const Recurrent::Backward& data, void* tape,
                Workspace& workspace) const override {
    const Span span("rnn_backward", name(), "", p, {});
    with_real(p.dtype,
              [&](auto real) { Pass<decltype(real)>(p, data, workspace).backward(data, tape); });
  }
};

}  // namespace

const RnnEngine& rnn_engine() {
  static const CpuRnn engine;
  return engine;
}

}  // namespace unspool::cpu
