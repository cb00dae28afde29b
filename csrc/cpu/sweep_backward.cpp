// One thread's share of the steps in reverse. A step has one barrier, or two with a projection.
#include "cpu/sweep.h"

namespace unspool::cpu {
namespace {

template <class T>
class Backward {
 public:
  Backward(const Worker<T>& me, const Sweep<T>& s, const SweepGradients<T>& g)
      : me_(me),
        s_(s),
        g_(g),
        summed_(recurrent_rows(0, shape_.summed)),
        apart_(recurrent_rows(shape_.summed, shape_.gates)),
        projection_(matrix_of<T>(s.weights.weight_hr).from(0, p_.projection ? me.units.begin : 0),
                    p_.projection, me.units.size()) {
    me.pack(summed_, me.plan.recurrent_panels);
    me.pack(apart_, me.plan.recurrent_panels, shape_.summed * p_.hidden * dh_.stride);
    me.pack(projection_, me.plan.projection_panels);
    me.wait_for_packing();
    if (shape_.normalised) std::fill_n(norms_.gradients, me.plan.norm_gradients.stride, T{0});
  }

  void deliver_norms() const {
    if (!shape_.normalised || !g_.weights) return;
    me_.add_up(me_.plan.norm_gradients);
    if (me_.group > 0) return;
    const T* from = norms_.gradients;
    const LayerTensors& out = *g_.weights;
    for (const Tensor* t :
         {&out.gate_norm_weight, &out.cell_norm_weight, &out.gate_norm_bias, &out.cell_norm_bias}) {
      if (!*t) continue;
      std::copy_n(from, t->shape[0], static_cast<T*>(t->data));
      from += t->shape[0];
    }
  }

  void operator()(Ranks ranks) {
    for (Index i = 0; i < ranks.count; ++i) {
      std::fill_n(dc_(i), dc_.stride, T{0});
      g_.dh.read(ranks[i], me_.states, dh_(i));
      g_.dc.read(ranks[i], me_.units, dc_(i));
    }
    const Index steps = s_.packing.lengths[ranks[0]];
    for (Index count = steps; count-- > 0;) {
      const Index t = s_.step_at(count, steps);
      step(t, {ranks.first, ranks.stride, ranks.below(s_.packing.active(t))},
           count > 0 || g_.dh0.rows.data);
    }
    for (Index i = 0; i < ranks.count; ++i) {
      g_.dh0.write(ranks[i], me_.states, dh_(i));
      g_.dc0.write(ranks[i], me_.units, dc_(i));
    }
  }

 private:
  /// This thread's columns of the recurrent weights of some gates.
  Factor<T, false> recurrent_rows(Index begin, Index end) const {
    return {matrix_of<T>(s_.weights.weight_hh).from(begin * p_.hidden, me_.states.begin),
            (end - begin) * p_.hidden, me_.states.size()};
  }

  /// A thread needs no barrier before its next step, since it goes on with its own part of dh.
  void step(Index t, Ranks ranks, bool wants_dh) {
    const auto row = [&](Index i) { return s_.row(t, ranks[i]); };
    const Matrix<T> d_cell = me_.own(me_.plan.d_cell);
    if (p_.projection) {
      for (Index i = 0; i < ranks.count; ++i) {
        for (Index c = me_.states.begin; c < me_.states.end; ++c) {
          g_.d_projected(row(i))[c] = dh_(i)[c - me_.states.begin] + g_.dy(row(i))[c];
        }
      }
      me_.wait_for_group();
      projection_.multiply(
          {d_cell.data, d_cell.stride}, [&](Index i) { return g_.d_projected(row(i)); },
          ranks.count);
    }
    const Index first = me_.units.begin;
    for (Index i = 0; i < ranks.count; ++i) {
      kernels_.unstep(
          p_.cell,
          {me_.units.size(), p_.hidden, s_.saved(row(i)) + first,
           p_.projection ? nullptr : s_.h_before(t, ranks[i]) + first, g_.d_sums(row(i)) + first,
           p_.projection ? nullptr : g_.dy(row(i)) + first, d_cell(i), dc_(i)},
          norms_);
    }
    if (!wants_dh) return;
    me_.wait_for_group();
    const RowTable<T> sums([&](Index i) { return g_.d_sums(row(i)); }, 0, ranks.count);
    const Index apart = (shape_.gates - shape_.summed) * p_.hidden;
    summed_.multiply({dh_.data, dh_.stride, !p_.projection},
                     sums.columns(0, shape_.summed * p_.hidden));
    apart_.multiply({dh_.data, dh_.stride, true}, sums.columns(shape_.gates * p_.hidden, apart));
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const Worker<T>& me_;
  const Sweep<T>& s_;
  const SweepGradients<T>& g_;
  const RnnProblem& p_ = s_.problem;
  const cells::Shape shape_ = p_.shape();
  const Norms<T> norms_ = me_.norms(s_);
  const Matrix<T> dh_ = me_.own(me_.plan.dh), dc_ = me_.own(me_.plan.carried);
  /// The recurrent weights of the gates that sum their two terms, and of those that do not.
  Factor<T, false> summed_, apart_, projection_;
};

}  // namespace

template <class T>
void sweep_backward(const Worker<T>& worker, const Sweep<T>& sweep, const SweepGradients<T>& g) {
  Backward<T> backward(worker, sweep, g);
  worker.each_batch(sweep.packing, backward);
  backward.deliver_norms();
}

template void sweep_backward(const Worker<float>&, const Sweep<float>&,
                             const SweepGradients<float>&);
template void sweep_backward(const Worker<double>&, const Sweep<double>&,
                             const SweepGradients<double>&);

}  // namespace unspool::cpu
