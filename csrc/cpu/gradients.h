// The large products that follow a layer's backward sweeps, shared among a team.
#pragma once

#include "cpu/engine.h"
#include "cpu/sweep.h"

namespace unspool::cpu {

/// Writes dx, or in the reverse direction adds to it. Each thread's patch of it is as square as it
/// can be, since a thread reads all of both its operands.
template <class T>
void input_gradient(const Team& team, const Sweep<T>& s, Matrix<const T> d_sums, Matrix<T> dx) {
  const ConstTensor& weights = s.weights.weight_ih;
  const Index rows = s.packing.rows(), depth = weights.shape[0], columns = weights.shape[1];
  const Index workers =
      team.worth(static_cast<double>(rows * columns) * static_cast<double>(depth));
  Index down = 1;
  // The right operand is copied too.
  const auto edges = [&](Index parts) { return rows * (workers / parts) + 2 * columns * parts; };
  for (Index parts = 2; parts <= workers; ++parts) {
    if (workers % parts == 0 && edges(parts) < edges(down)) down = parts;
  }
  team.run(workers, [&](Thread thread) {
    const Index index = thread.index;
    const Range r = part_of(rows, down, index % down, 4);
    const Range c = part_of(columns, workers / down, index / down, 16);
    Factor<T, false>(matrix_of<T>(weights).from(0, c.begin), depth, c.size())
        .multiply({dx(r.begin) + c.begin, dx.stride, s.reverse}, d_sums.from(r.begin, 0), r.size());
  });
}

/// Computes a weight's gradient, and its bias's unless that is null. Threads share the rows of the
/// result. Where it is small they share the depth too, and then add up their partial sums.
template <class T>
void weight_gradient(const Team& team, OuterSum<T> all, T* weight, T* bias, Matrix<const T> a,
                     const std::vector<const T*>& b, Workspace& workspace) {
  if (all.rows == 0) return;
  const Index workers =
      team.worth(static_cast<double>(all.rows * all.columns) * static_cast<double>(all.depth));
  const auto traffic = [&](Index parts) {
    const Index own = ceil_div(all.rows, workers / parts);
    return all.depth / parts * (own + all.columns) + (parts > 1 ? 8 * own * all.columns : 0);
  };
  Index deep = 1;
  for (Index parts = 2; parts <= std::min(workers, all.depth / 32); ++parts) {
    if (workers % parts == 0 && traffic(parts) < traffic(deep)) deep = parts;
  }
  Workspace scratch = workspace.nested();
  const Index own_size = all.scratch_size(), size = all.rows * all.columns;
  const Matrix<T> own{take_aligned<T>(scratch, workers * own_size + (deep - 1) * (size + all.rows)),
                      own_size};
  const Matrix<T> partial{own(workers), size + all.rows};
  team.run(workers, [&](Thread thread) {
    const Index index = thread.index;
    const Index part = index % deep;
    const Range r = part_of(all.rows, workers / deep, index / deep, 8);
    const Range k = part_of(all.depth, deep, part);
    T* sums = !bias ? nullptr : (part ? partial(part - 1) + size : bias) + r.begin;
    OuterSum<T>{r.size(), all.columns, k.size()}.into(
        {(part ? partial(part - 1) : weight) + r.begin * all.columns, all.columns}, sums,
        a.from(k.begin, r.begin), [&](Index row) { return b[k.begin + row]; }, own(index));
    if (deep == 1) return;
    thread.wait_for({0, workers});
    const auto add = [&](T* to, Index first, Index count) {
      const Range range = part_of(count, workers, index, 16);
      for (Index other = 0; other + 1 < deep; ++other) {
        for (Index i = range.begin; i < range.end; ++i) to[i] += partial(other)[first + i];
      }
    };
    add(weight, 0, size);
    if (bias) add(bias, size, all.rows);
  });
}

template <class T>
void weight_gradients(const Team& team, const Sweep<T>& s, Matrix<const T> d_sums,
                      const LayerTensors& out, Workspace& workspace) {
  const RnnProblem& p = s.problem;
  const cells::Shape shape = p.shape();
  const Index rows = s.packing.rows();
  std::vector<const T*> inputs(rows);
  // Some rows of a weight's gradient, from as many columns of `d_sums`.
  const auto compute = [&](const Tensor& weight, const Tensor& bias, Range part, Index column) {
    weight_gradient<T>(team, {part.size(), weight.shape[1], rows},
                       static_cast<T*>(weight.data) + part.begin * weight.shape[1],
                       bias ? static_cast<T*>(bias.data) + part.begin : nullptr,
                       d_sums.from(0, column), inputs, workspace);
  };
  const Index summed = shape.summed * p.hidden, gates = shape.gates * p.hidden;
  for (Index row = 0; row < rows; ++row) inputs[row] = s.x(row);
  compute(out.weight_ih, out.bias_ih, {0, gates}, 0);
  for (Index t = 0; t < s.packing.longest(); ++t) {
    for (Index i = 0; i < s.packing.active(t); ++i) inputs[s.row(t, i)] = s.h_before(t, i);
  }
  compute(out.weight_hh, out.bias_hh, {0, summed}, 0);
  compute(out.weight_hh, out.bias_hh, {summed, gates}, gates);
  if (!p.projection) return;
  for (Index row = 0; row < rows; ++row) inputs[row] = s.saved(row + 1) - p.hidden;
  compute(out.weight_hr, {}, {0, p.projection}, shape.values() * p.hidden);
}

}  // namespace unspool::cpu
