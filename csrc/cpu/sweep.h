// One layer in one direction, over packed rows.
#pragma once

#include "cpu/blas.h"
#include "engine/packing.h"

namespace unspool::cpu {

template <class T>
struct Sweep {
  const RnnProblem& problem;
  const Packing& packing;
  bool reverse;
  const LayerWeights& weights;
  Matrix<const T> x;
  /// The initial states by rank, zeros if there are none.
  Matrix<const T> h0, c0;
  bool has_h0;

  /// What training keeps of each row. Null for inference.
  struct Saved {
    T *gates, *extra;
    /// The cell's output, where a projection follows.
    T* unprojected;
  } saved;

  /// Elements of `saved` for each row.
  static Index saved_width(const RnnProblem& p) {
    return (p.gates() + (p.gates() > 1) + (p.projection > 0)) * p.hidden;
  }

  static Saved lay_out(const RnnProblem& p, Index rows, T* memory) {
    if (!memory) return {};
    T* extra = memory + rows * p.gates() * p.hidden;
    return {memory, extra, p.projection ? extra + rows * p.hidden : nullptr};
  }

  Index input() const { return weights.weight_ih.shape[1]; }
  Index gate_width() const { return problem.gates() * problem.hidden; }

  static Matrix<const T> matrix(const ConstTensor& t) {
    return {static_cast<const T*>(t.data), t.shape[1]};
  }

  /// The step that comes `count` steps into the sweep.
  Index step_at(Index count) const { return reverse ? packing.longest() - 1 - count : count; }

  /// The row of `values` that came before (`t`, `rank`) in the sweep, or else of `initial`.
  const T* before(Matrix<const T> values, Matrix<const T> initial, Index t, Index rank) const {
    const Index earlier = reverse ? t + 1 : t - 1;
    const bool exists = earlier >= 0 && earlier < packing.lengths[rank];
    return exists ? values.row(packing.offsets[earlier] + rank) : initial.row(rank);
  }

  /// The row with which a piece ends the sweep.
  Index last_row(Index rank) const {
    return packing.offsets[reverse ? 0 : packing.lengths[rank] - 1] + rank;
  }
};

/// Writes the rows of `y`. For an LSTM, `c` comes with `c0` and leaves with the last cell states.
template <class T>
void sweep_forward(const Sweep<T>& sweep, Matrix<T> y, Matrix<T> c, Workspace& workspace);

template <class T>
struct SweepGradients {
  Matrix<const T> dy;
  /// By rank: they come with the gradients of the last states, and leave with the initial ones'.
  Matrix<T> dh, dc;
  /// Null if not wanted. The reverse direction adds to it.
  Matrix<T> dx;
  /// Null if not wanted.
  const LayerTensors* weights;
};

template <class T>
void sweep_backward(const Sweep<T>& sweep, Matrix<const T> y, const SweepGradients<T>& gradients,
                    Workspace& workspace);

}  // namespace unspool::cpu
