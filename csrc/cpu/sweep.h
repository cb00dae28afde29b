// A sweep is one layer in one direction, over packed rows.
#pragma once

#include "cpu/plan.h"
#include "cpu/product.h"
#include "engine/packing.h"

namespace unspool::cpu {

/// One slot of the caller's states, by the rank of a piece.
template <class T>
struct States {
  Matrix<T> rows;
  /// The sequence whose state each piece has, or -1. Null if the batch is not ragged.
  const Index* sequences;

  /// Null if there is none.
  T* operator()(Index rank) const {
    const Index sequence = sequences ? sequences[rank] : rank;
    return rows.data && sequence >= 0 ? rows(sequence) : nullptr;
  }
  void read(Index rank, Range columns, std::remove_const_t<T>* to) const {
    const T* row = (*this)(rank);
    row ? std::copy_n(row + columns.begin, columns.size(), to) : std::fill_n(to, columns.size(), 0);
  }
  void write(Index rank, Range columns, const T* from) const {
    if (T* row = (*this)(rank)) std::copy_n(from, columns.size(), row + columns.begin);
  }
};

template <class T>
struct Sweep {
  const RnnProblem& problem;
  const Packing& packing;
  bool reverse;
  const LayerWeights& weights;
  Matrix<const T> x, y;
  States<const T> h0, c0;
  /// Stands for an initial h that is not given.
  const T* zeros;
  /// The tape's rows, or null. Each has the cell's values, c before the step if there is one, and
  /// the cell's output if a projection follows.
  Matrix<T> saved;

  /// The step that comes `count` steps into a sweep of `steps`.
  Index step_at(Index count, Index steps) const { return reverse ? steps - 1 - count : count; }
  Index row(Index t, Index rank) const { return packing.offsets[t] + rank; }

  const T* h_before(Index t, Index rank) const {
    const Index earlier = reverse ? t + 1 : t - 1;
    if (earlier >= 0 && earlier < packing.lengths[rank]) return y(row(earlier, rank));
    return h0(rank) ? h0(rank) : zeros;
  }
};

template <class T>
Matrix<const T> matrix_of(const ConstTensor& t) {
  return {static_cast<const T*>(t.data), t ? t.shape[1] : 0};
}

/// The pieces that a group takes at a time, by rank.
struct Ranks {
  Index first, stride, count;
  Index operator[](Index i) const { return first + i * stride; }
  /// How many of them are among the first `active`.
  Index below(Index active) const {
    return std::clamp<Index>(ceil_div(active - first, stride), 0, count);
  }
};

/// One thread's place in a plan.
template <class T>
class Worker {
 public:
  Worker(const RnnProblem& p, const Plan& plan, Thread thread, T* scratch)
      : plan(plan),
        direction(thread.index / plan.members / plan.groups),
        group(thread.index / plan.members % plan.groups),
        member(thread.index % plan.members),
        units(part_of(p.hidden, plan.members, member, plan.grain)),
        states(part_of(p.state(), plan.members, member, plan.grain)),
        thread_(thread),
        scratch_(scratch) {}

  Matrix<T> shared(Place place) const { return {scratch_ + place.offset, place.stride}; }
  Matrix<T> own(Place place) const { return of_thread(thread_.index, place); }
  /// A thread's own, by its number.
  Matrix<T> of_thread(Index index, Place place) const {
    return {shared(plan.own)(index) + place.offset, place.stride};
  }

  Norms<T> norms(const Sweep<T>& s) const {
    const auto values = [](const ConstTensor& t) { return static_cast<const T*>(t.data); };
    const LayerWeights& w = s.weights;
    return {{values(w.gate_norm_weight), values(w.cell_norm_weight)},
            {values(w.gate_norm_bias), values(w.cell_norm_bias)},
            static_cast<T>(s.problem.epsilon),
            own(plan.norm_scratch).data,
            own(plan.norm_gradients).data};
  }

  /// Packs this group's part of a factor, if the plan has a place for it.
  template <class Factor>
  void pack(Factor& factor, Place place, Index offset = 0) const {
    if (place.offset < 0) return;
    factor.pack(shared(place)(direction * plan.members + member) + offset, plan.groups, group);
  }
  void wait_for_packing() const {
    const Index last = std::max(
        {plan.input_panels.offset, plan.recurrent_panels.offset, plan.projection_panels.offset});
    if (last >= 0 && plan.groups > 1) thread_.wait_for({0, plan.workers()});
  }
  /// Leaves the first thread of each direction with the sums of all its threads' own `place`.
  void add_up(Place place) const {
    const Index count = plan.groups * plan.members, first = direction * count;
    thread_.wait_for({first, first + count});
    for (Index other = first + 1; thread_.index == first && other < first + count; ++other) {
      for (Index i = 0; i < place.stride; ++i)
        own(place).data[i] += of_thread(other, place).data[i];
    }
  }
  void wait_for_group() const {
    thread_.wait_for({thread_.index - member, thread_.index - member + plan.members});
  }

  /// Calls `visit(ranks)` for the group's pieces. Ragged ones are dealt out in turn, so that each
  /// group gets long and short ones.
  template <class Visit>
  void each_batch(const Packing& packing, Visit& visit) const {
    const Index pieces = packing.pieces();
    const Range even = part_of(pieces, plan.groups, group);
    const Ranks all = packing.lengths.back() == packing.longest()
                          ? Ranks{even.begin, 1, even.size()}
                          : Ranks{group, plan.groups, ceil_div(pieces - group, plan.groups)};
    for (Index i = 0, parts = ceil_div(all.count, plan.batch); i < parts; ++i) {
      const Range part = part_of(all.count, parts, i);
      visit(Ranks{all[part.begin], all.stride, part.size()});
    }
  }

  const Plan& plan;
  const Index direction, group, member;
  const Range units, states;

 private:
  Thread thread_;
  T* scratch_;
};

template <class T>
struct SweepResults {
  /// The same rows as the sweep's `y`.
  Matrix<T> y;
  States<T> h, c;
};

template <class T>
struct SweepGradients {
  Matrix<const T> dy;
  States<const T> dh, dc;
  States<T> dh0, dc0;
  /// Get each row's gradients: of the cell's sums, and of h if there is a projection.
  Matrix<T> d_sums, d_projected;
  /// The sweep writes those of the norms. Null if the weights' gradients are not wanted.
  const LayerTensors* weights;
};

template <class T>
void sweep_forward(const Worker<T>& worker, const Sweep<T>& sweep, const SweepResults<T>& out);

template <class T>
void sweep_backward(const Worker<T>& worker, const Sweep<T>& sweep, const SweepGradients<T>& g);

}  // namespace unspool::cpu
