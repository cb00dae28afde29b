// The input's product for many steps at once through BLAS, then those steps one by one. Each thread
// owns a patch of the batch and the units, so a step needs one barrier, or two with a projection.
#include "cpu/panels.h"
#include "cpu/sweep.h"

namespace unspool::cpu {
namespace {

/// Inference takes about so many rows at a time: enough for BLAS, and few enough for the cache.
constexpr Index chunk_rows = 512;

template <class T>
class Forward {
 public:
  Forward(const Sweep<T>& s, Matrix<T> y, Matrix<T> c, Workspace& workspace)
      : s_(s),
        p_(s.problem),
        y_(y),
        c_(c),
        chunk_steps_(std::max<Index>(1, chunk_rows / s.packing.pieces())),
        recurrent_(p_.state(), p_.hidden, p_.gates(), workspace),
        projection_(p_.hidden, p_.projection, 1, workspace),
        bias_(sum_biases(workspace)),
        buffers_(s.saved) {
    if (!p_.training) {
      const Index rows = std::min(s.packing.rows(), chunk_steps_ * s.packing.pieces());
      buffers_ = s.lay_out(p_, rows, workspace.take<T>(rows * s.saved_width(p_)));
    }
    if (s.has_h0 || s.packing.longest() > 1) recurrent_.pack(s.matrix(s.weights.weight_hh).t());
    if (p_.projection) projection_.pack(s.matrix(s.weights.weight_hr).t());
  }

  void run() {
    const Index steps = s_.packing.longest();
    const int threads = threads_for(static_cast<double>(std::max<Index>(s_.packing.pieces(), 4) *
                                                        s_.gate_width() * p_.state()));
    for (Index begin = 0; begin < steps; begin += chunk_steps_) {
      const Index end = std::min(steps, begin + chunk_steps_);
      const Index first_row = s_.packing.offsets[std::min(s_.step_at(begin), s_.step_at(end - 1))];
      const Index end_row =
          s_.packing.offsets[std::max(s_.step_at(begin), s_.step_at(end - 1)) + 1];
      const Index shift = p_.training ? 0 : first_row;
      Product<T>{end_row - first_row, s_.gate_width(), s_.input(), s_.x.from(first_row, 0),
                 s_.matrix(s_.weights.weight_ih).t()}
          .spread_into(gates().from(first_row - shift, 0), Product<T>::Mode::overwrite);
      in_team(threads, [&](Member me) {
        const Patch units(me, s_.packing.pieces(), p_.hidden, kernels_.panel_width);
        const Patch states(me, s_.packing.pieces(), p_.state(), kernels_.panel_width);
        for (Index count = begin; count < end; ++count) step(me, count, shift, units, states);
      });
    }
  }

 private:
  Matrix<T> gates() const { return {buffers_.gates, s_.gate_width()}; }

  const T* sum_biases(Workspace& workspace) const {
    const Index width = s_.gate_width();
    T* sum = workspace.take<T>(width + p_.hidden);
    std::fill_n(sum, width + p_.hidden, T{0});
    if (!p_.bias) return sum;
    const T* input = static_cast<const T*>(s_.weights.bias_ih.data);
    const T* recurrent = static_cast<const T*>(s_.weights.bias_hh.data);
    for (Index i = 0; i < width; ++i) {
      sum[i] += input[i];
      sum[p_.cell == Cell::gru && i >= 2 * p_.hidden ? i + p_.hidden : i] += recurrent[i];
    }
    return sum;
  }

  /// `shift` is the row with which the buffers begin.
  void step(Member me, Index count, Index shift, const Patch& units, const Patch& states) const {
    const Index t = s_.step_at(count), row = s_.packing.offsets[t];
    const Range ranks = units.rows_below(s_.packing.active(t));
    const Matrix<T> sums = gates().from(row - shift, 0);
    const Matrix<T> extra = Matrix<T>{buffers_.extra, p_.hidden}.from(row - shift, 0);
    const Matrix<T> out = p_.projection
                              ? Matrix<T>{buffers_.unprojected, p_.hidden}.from(row - shift, 0)
                              : y_.from(row, 0);
    const auto h_before = [&](Index rank) { return s_.before(y_, s_.h0, t, rank); };

    if (p_.cell == Cell::gru) clear(extra, ranks, units.columns);
    for (Index gate = 0; gate < p_.gates() && (count > 0 || s_.has_h0); ++gate) {
      const bool apart = p_.cell == Cell::gru && gate == 2;
      recurrent_.multiply(apart ? extra : sums.from(0, gate * p_.hidden), ranks, units.columns,
                          gate, h_before);
    }
    for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
      const bool lstm = p_.cell == Cell::lstm;
      kernels_.step(
          p_.cell,
          {sums.row(rank), extra.row(rank), lstm ? c_.row(rank) : h_before(rank), out.row(rank)},
          bias_, {p_.hidden, units.columns.begin, units.columns.end});
      if (lstm) {
        std::copy_n(extra.row(rank) + units.columns.begin, units.columns.size(),
                    c_.row(rank) + units.columns.begin);
      }
    }
    me.barrier();
    if (!p_.projection) return;

    const Range projected = states.rows_below(s_.packing.active(t));
    clear(y_.from(row, 0), projected, states.columns);
    projection_.multiply(y_.from(row, 0), projected, states.columns, 0,
                         [&](Index rank) { return out.row(rank); });
    me.barrier();
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const Sweep<T>& s_;
  const RnnProblem& p_;
  Matrix<T> y_, c_;
  Index chunk_steps_;
  Panels<T> recurrent_, projection_;
  const T* bias_;
  typename Sweep<T>::Saved buffers_;
};

}  // namespace

template <class T>
void sweep_forward(const Sweep<T>& sweep, Matrix<T> y, Matrix<T> c, Workspace& workspace) {
  Workspace scratch = workspace.nested();
  Forward<T>(sweep, y, c, scratch).run();
}

template void sweep_forward(const Sweep<float>&, Matrix<float>, Matrix<float>, Workspace&);
template void sweep_forward(const Sweep<double>&, Matrix<double>, Matrix<double>, Workspace&);

}  // namespace unspool::cpu
