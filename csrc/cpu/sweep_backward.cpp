// The steps in reverse, which leave the gradients of every row's gates; then the gradients of the
// input and the weights from those, in large products through BLAS.
#include "cpu/panels.h"
#include "cpu/sweep.h"

namespace unspool::cpu {
namespace {

template <class T>
class Backward {
  using Mode = typename Product<T>::Mode;

 public:
  Backward(const Sweep<T>& s, Matrix<const T> y, const SweepGradients<T>& g, Workspace& workspace)
      : s_(s),
        p_(s.problem),
        g_(g),
        workspace_(workspace),
        y_(y),
        rows_(s.packing.rows()),
        recurrent_(s.gate_width(), p_.state(), 1, workspace),
        projection_(p_.projection, p_.hidden, 1, workspace),
        d_input_(take(rows_, s.gate_width())),
        d_recurrent_(p_.cell == Cell::gru ? take(rows_, s.gate_width()) : d_input_),
        d_projected_(take(rows_, p_.projection)),
        d_cell_(p_.projection ? take(s.packing.pieces(), p_.hidden) : g.dh) {
    recurrent_.pack(s.matrix(s.weights.weight_hh));
    if (p_.projection) projection_.pack(s.matrix(s.weights.weight_hr));
  }

  void run() {
    const Index batch = s_.packing.pieces();
    const double work =
        static_cast<double>(std::max<Index>(batch, 4) * s_.gate_width() * p_.state());
    in_team(threads_for(work), [&](Member me) {
      const Patch units(me, batch, p_.hidden, kernels_.panel_width);
      const Patch states(me, batch, p_.state(), kernels_.panel_width);
      for (Index count = s_.packing.longest(); count-- > 0;) {
        step(me, s_.step_at(count), units, states);
      }
    });
    if (g_.dx.data) {
      Product<T>{rows_, s_.input(), s_.gate_width(), d_input_, s_.matrix(s_.weights.weight_ih)}
          .spread_into(g_.dx, s_.reverse ? Mode::add : Mode::overwrite);
    }
    if (g_.weights) weight_gradients(*g_.weights);
  }

 private:
  Matrix<T> take(Index rows, Index width) const {
    return {workspace_.take<T>(rows * width), width};
  }

  /// A thread needs no barrier before its next step, since it goes on with its own patch of dh.
  void step(Member me, Index t, const Patch& units, const Patch& states) const {
    const Index row = s_.packing.offsets[t];
    const Range state_ranks = states.rows_below(s_.packing.active(t));
    const Range ranks = units.rows_below(s_.packing.active(t));
    for (Index rank = state_ranks.begin; rank < state_ranks.end; ++rank) {
      T* dh = g_.dh.row(rank);
      const T* dy = g_.dy.row(row + rank);
      T* total = p_.projection ? d_projected_.row(row + rank) : dh;
      for (Index i = states.columns.begin; i < states.columns.end; ++i) total[i] = dh[i] + dy[i];
    }
    if (p_.projection) {
      clear(g_.dh, state_ranks, states.columns);
      clear(d_cell_, ranks, units.columns);
      me.barrier();
      projection_.multiply(d_cell_, ranks, units.columns, 0,
                           [&](Index rank) { return d_projected_.row(row + rank); });
    }

    const Matrix<const T> gates{s_.saved.gates, s_.gate_width()}, extra{s_.saved.extra, p_.hidden};
    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      const T* before =
          p_.cell == Cell::lstm ? s_.before(extra, s_.c0, t, rank) : s_.before(y_, s_.h0, t, rank);
      kernels_.unstep(p_.cell,
                      {gates.row(row + rank), extra.row(row + rank), before, d_cell_.row(rank),
                       g_.dc.row(rank), d_input_.row(row + rank), d_recurrent_.row(row + rank)},
                      {p_.hidden, units.columns.begin, units.columns.end});
    }
    me.barrier();
    recurrent_.multiply(g_.dh, state_ranks, states.columns, 0,
                        [&](Index rank) { return d_recurrent_.row(row + rank); });
  }

  void weight_gradients(const LayerTensors& out) const {
    const Matrix<T> h_before = take(rows_, p_.state());
    for (Index t = 0; t < s_.packing.longest(); ++t) {
      for (Index rank = 0; rank < s_.packing.active(t); ++rank) {
        std::copy_n(s_.before(y_, s_.h0, t, rank), p_.state(),
                    h_before.row(s_.packing.offsets[t] + rank));
      }
    }
    outer_sum(out.weight_ih, d_input_, s_.x);
    outer_sum(out.weight_hh, d_recurrent_, h_before);
    if (p_.projection) outer_sum(out.weight_hr, d_projected_, {s_.saved.unprojected, p_.hidden});
    if (!p_.bias) return;
    column_sums(out.bias_ih, d_input_);
    p_.cell == Cell::gru ? column_sums(out.bias_hh, d_recurrent_)
                         : assign(out.bias_hh, out.bias_ih, {});
  }

  void outer_sum(const Tensor& out, Matrix<const T> gradient, Matrix<const T> input) const {
    Product<T>{out.shape[0], out.shape[1], rows_, gradient.t(), input}.spread_into(
        {static_cast<T*>(out.data), out.shape[1]}, Mode::overwrite);
  }

  void column_sums(const Tensor& out, Matrix<const T> gradient) const {
    T* sums = static_cast<T*>(out.data);
    in_team(threads_for(static_cast<double>(rows_ * out.shape[0])), [&](Member me) {
      const Range own = part_of(out.shape[0], me.count, me.index, 16);
      std::fill_n(sums + own.begin, own.size(), T{0});
      for (Index r = 0; r < rows_; ++r) {
        for (Index i = own.begin; i < own.end; ++i) sums[i] += gradient.row(r)[i];
      }
    });
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const Sweep<T>& s_;
  const RnnProblem& p_;
  const SweepGradients<T>& g_;
  Workspace& workspace_;
  Matrix<const T> y_;
  Index rows_;
  Panels<T> recurrent_, projection_;
  Matrix<T> d_input_, d_recurrent_, d_projected_;
  /// By rank, the gradient of the cell's output.
  Matrix<T> d_cell_;
};

}  // namespace

template <class T>
void sweep_backward(const Sweep<T>& sweep, Matrix<const T> y, const SweepGradients<T>& gradients,
                    Workspace& workspace) {
  Workspace scratch = workspace.nested();
  Backward<T>(sweep, y, gradients, scratch).run();
}

template void sweep_backward(const Sweep<float>&, Matrix<const float>, const SweepGradients<float>&,
                             Workspace&);
template void sweep_backward(const Sweep<double>&, Matrix<const double>,
                             const SweepGradients<double>&, Workspace&);

}  // namespace unspool::cpu
