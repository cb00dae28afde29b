// One thread's share of a forward sweep: the input's product for a chunk of steps at once, and then
// those steps one by one. A step has one barrier, or two with a projection.
#include <optional>

#include "cpu/sweep.h"

namespace unspool::cpu {
namespace {

/// A thread's rows of a weight matrix: its units of each gate, gate after gate.
template <class T>
struct GateRows : Matrix<const T> {
  Range units;
  Index hidden;

  const T* operator()(Index i) const {
    if (units.size() == hidden) return Matrix<const T>::operator()(i);
    Index row = units.begin;
    for (; i >= units.size(); i -= units.size()) row += hidden;
    return Matrix<const T>::operator()(row + i);
  }
  Index evenly_spaced(Index i) const {
    return units.size() == hidden ? Matrix<T>::evenly_spaced(i) : units.size() - i % units.size();
  }
};

template <class T>
class Forward {
 public:
  Forward(const Worker<T>& me, const Sweep<T>& s, const SweepResults<T>& out)
      : me_(me),
        s_(s),
        out_(out),
        input_(gates_of(s.weights.weight_ih, me.units)),
        projection_(matrix_of<T>(s.weights.weight_hr).from(me.states.begin, 0), p_.hidden,
                    me.states.size(), me.own(me.plan.turned).data) {
    me.pack(input_, me.plan.input_panels);
    if (!me.plan.band) {
      me.pack(recurrent_.emplace(gates_of(s.weights.weight_hh, me.units)),
              me.plan.recurrent_panels);
    }
    for (Index i = 0; me.plan.band && i * me.plan.band < p_.hidden; ++i) {
      me.pack(bands_.emplace_back(gates_of(s.weights.weight_hh, band(i))), me.plan.recurrent_panels,
              i * p_.hidden * padded<T>(shape_.gates * me.plan.band));
    }
    me.pack(projection_, me.plan.projection_panels);
    me.wait_for_packing();
  }

  void operator()(Ranks ranks) {
    const Matrix<T> sums = me_.own(me_.plan.input_sums);
    const States<const T>& initial = shape_.carried == cells::Carried::h ? s_.h0 : s_.c0;
    for (Index i = 0; i < ranks.count; ++i) {
      std::fill_n(carried_(i), carried_.stride, T{0});
      initial.read(ranks[i], me_.units, carried_(i));
    }
    const Index steps = s_.packing.lengths[ranks[0]];
    const auto active = [&](Index t) { return ranks.below(s_.packing.active(t)); };
    for (Index count = 0, end = 0; count < steps;) {
      const T* x[block_size];
      Index rows = 0;
      for (; end < steps && rows + active(s_.step_at(end, steps)) <= me_.plan.chunk; ++end) {
        const Index t = s_.step_at(end, steps);
        for (Index i = 0, n = active(t); i < n; ++i) x[rows++] = s_.x(s_.row(t, ranks[i]));
      }
      input_.multiply({sums.data, sums.stride}, {x, rows, 0, s_.weights.weight_ih.shape[1]});
      for (Index row = 0; count < end; ++count) {
        const Index t = s_.step_at(count, steps), n = active(t);
        recurrent_ ? step(count, t, {ranks.first, ranks.stride, n}, sums.from(row, 0))
                   : step_by_bands(count, t, ranks, sums.from(row, 0));
        row += n;
      }
    }
    for (Index i = 0; i < ranks.count; ++i) {
      const Index last = s_.reverse ? 0 : s_.packing.lengths[ranks[i]] - 1;
      out_.h.write(ranks[i], me_.states, s_.y(s_.row(last, ranks[i])) + me_.states.begin);
      out_.c.write(ranks[i], me_.units, carried_(i));
    }
  }

 private:
  using Gates = Factor<T, true, GateRows<T>>;

  Gates gates_of(const ConstTensor& weights, Range units) const {
    return {{matrix_of<T>(weights), units, p_.hidden},
            weights.shape[1],
            shape_.gates * units.size(),
            me_.own(me_.plan.turned).data};
  }

  Range band(Index i) const {
    return {i * me_.plan.band, std::min(p_.hidden, (i + 1) * me_.plan.band)};
  }

  /// Where the cell's output goes.
  T* output(Index row, Index i) const {
    if (!p_.projection) return out_.y(row);
    if (s_.saved.data) return s_.saved(row + 1) - p_.hidden;
    const Index group = me_.direction * me_.plan.groups + me_.group;
    return me_.shared(me_.plan.unprojected)(group * me_.plan.batch + i);
  }

  /// Runs the cells of some of the thread's units. `sums` has those units alone.
  void run_cells(Index t, Ranks ranks, Range units, Matrix<const T> input_sums,
                 Matrix<const T> sums) {
    const Index first = units.begin, skipped = first - me_.units.begin;
    const auto part = [&](const ConstTensor& bias) {
      return bias ? static_cast<const T*>(bias.data) + first : nullptr;
    };
    for (Index i = 0; i < ranks.count; ++i) {
      const Index row = s_.row(t, ranks[i]);
      kernels_.step(p_.cell,
                    {units.size(), me_.units.size(), p_.hidden, input_sums(i) + skipped, sums(i),
                     part(s_.weights.bias_ih), part(s_.weights.bias_hh), carried_(i) + skipped,
                     output(row, i) + first, s_.saved.data ? s_.saved(row) + first : nullptr},
                    norms_);
    }
  }

  /// What some cells are about to read, which the weights have pushed out of the cache.
  void fetch(Range units, Matrix<const T> input_sums, Index rows) const {
    for (Index gate = 0; gate < shape_.gates * p_.hidden; gate += p_.hidden) {
      for (Index u = gate + units.begin; u < gate + units.end; u += me_.plan.grain) {
        for (Index i = 0; i < rows; ++i) __builtin_prefetch(input_sums(i) + u, 0, 2);
        if (!s_.weights.bias_ih) continue;
        __builtin_prefetch(static_cast<const T*>(s_.weights.bias_ih.data) + u, 0, 2);
        __builtin_prefetch(static_cast<const T*>(s_.weights.bias_hh.data) + u, 0, 2);
      }
    }
  }

  /// A step of few rows waits for the weights, so this one reads only half of them. It goes through
  /// the bands of units up and down by turns. Those that it has passed have their new h already, so
  /// one read of their columns serves this step and the next, which comes from the other side.
  void step_by_bands(Index count, Index t, Ranks ranks, Matrix<const T> input_sums) {
    const Matrix<T> sums = me_.own(me_.plan.recurrent_sums);
    const Index n = ranks.count, bands = static_cast<Index>(bands_.size());
    const bool up = count % 2 == 0;
    // The sums of even steps come first.
    const Index now = up ? 0 : n;
    const T* h[2 * banded_rows];
    for (Index i = 0; i < n; ++i) {
      h[now + i] = s_.h_before(t, ranks[i]);
      h[n - now + i] = s_.y(s_.row(t, ranks[i]));
    }
    if (count == 0) std::fill_n(sums.data, 2 * n * sums.stride, T{0});
    for (Index turn = 0; turn < bands; ++turn) {
      const Index b = up ? turn : bands - 1 - turn;
      const Range units = band(b),
                  passed = up ? Range{0, units.begin} : Range{units.end, p_.hidden};
      const Matrix<T> both = sums.from(0, shape_.gates * units.begin), own = both.from(now, 0);
      fetch(units, input_sums, n);
      bands_[b].add_part(both, {h, 2 * n, passed.begin, passed.size()});
      bands_[b].add_part(own,
                         {h + now, n, units.begin, (count ? units.end : p_.hidden) - units.begin});
      run_cells(t, ranks, units, input_sums, own);
      for (Index i = 0; i < n; ++i) std::fill_n(own(i), shape_.gates * units.size(), T{0});
    }
  }

  /// The step `t`, which comes `count` steps into the sweep.
  void step(Index count, Index t, Ranks ranks, Matrix<const T> input_sums) {
    const Matrix<T> sums = me_.own(me_.plan.recurrent_sums);
    if (count == 0 && !s_.h0.rows.data) {
      std::fill_n(sums.data, ranks.count * sums.stride, T{0});
    } else {
      const auto h = [&](Index i) { return s_.h_before(t, ranks[i]); };
      recurrent_->multiply({sums.data, sums.stride}, h, ranks.count);
    }
    run_cells(t, ranks, me_.units, input_sums, sums);
    me_.wait_for_group();
    if (!p_.projection) return;

    const auto unprojected = [&](Index i) { return output(s_.row(t, ranks[i]), i); };
    projection_.multiply({sums.data, sums.stride}, unprojected, ranks.count);
    for (Index i = 0; i < ranks.count; ++i) {
      std::copy_n(sums(i), me_.states.size(), out_.y(s_.row(t, ranks[i])) + me_.states.begin);
    }
    me_.wait_for_group();
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const Worker<T>& me_;
  const Sweep<T>& s_;
  const SweepResults<T>& out_;
  const RnnProblem& p_ = s_.problem;
  const cells::Shape shape_ = p_.shape();
  const Norms<T> norms_ = me_.norms(s_);
  const Matrix<T> carried_ = me_.own(me_.plan.carried);
  Gates input_;
  Factor<T, true> projection_;
  /// The recurrent weights: whole, or by bands of units if the plan has any.
  std::optional<Gates> recurrent_;
  std::vector<Gates> bands_;
};

}  // namespace

template <class T>
void sweep_forward(const Worker<T>& worker, const Sweep<T>& sweep, const SweepResults<T>& out) {
  Forward<T> forward(worker, sweep, out);
  worker.each_batch(sweep.packing, forward);
}

template void sweep_forward(const Worker<float>&, const Sweep<float>&, const SweepResults<float>&);
template void sweep_forward(const Worker<double>&, const Sweep<double>&,
                            const SweepResults<double>&);

}  // namespace unspool::cpu
