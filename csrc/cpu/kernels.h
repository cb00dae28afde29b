// The vectorised inner loops. kernels.cpp is compiled once for each instruction set.
#pragma once

#include "base/views.h"
#include "unspool/recurrent.h"

namespace unspool::cpu {

/// The columns from `first` to `first + size` of `count` rows, each of which may lie anywhere.
template <class T>
struct Block {
  const T* const* rows;
  Index count, first, size;
  /// From one column to the next. Only `multiply` takes another than 1.
  Index step = 1;
};

/// Where a product goes: out = factor * product, plus what `out` held if `add`.
template <class T>
struct Target {
  T* data;
  Index stride;
  bool add = false;
  T factor = 1;
};

/// `units` units of one sequence at one step. Every pointer is to the first of them.
template <class T>
struct StepRow {
  Index units, input_stride, hidden;
  /// The two products. Their gates are `input_stride` and `units` apart.
  const T *input, *recurrent;
  /// Null if there are none. Their gates are `hidden` apart.
  const T *input_bias, *recurrent_bias;
  T *carried, *h;
  /// Null, or gets the cell's values and then c before the step, `hidden` apart.
  T* saved;
};

/// The same row, backwards.
template <class T>
struct GradientRow {
  Index units, hidden;
  const T *saved, *h_before;
  /// Gets the gradients of the values' sums, `hidden` apart.
  T* d_sums;
  /// The gradient of the cell's output is their sum. `dy` may be null. `dh` leaves with the part of
  /// the gradient of h before that does not pass through the recurrent weights.
  const T* dy;
  T* dh;
  /// The gradient of c: after, and then before.
  T* dc;
};

/// What a step of a normalised cell needs besides. Its row has all the units, and the tape gets the
/// gates' sums in place of the values.
template <class T>
struct Norms {
  /// Of the gates, and of c.
  const T *weights[2], *biases[2];
  T epsilon;
  /// `most_unit_numbers` values for each unit, whose number is rounded up to whole cache lines.
  T* scratch;
  /// Backward: the gradients of all the weights and then of all the biases, to be added to.
  T* gradients;
};

/// A query's softmax over the keys so far: its largest score, and the sum of exp(score - max). On
/// the tape, `sum` is the inverse of that. One logarithm in place of the pair would round the sum
/// away where a mask adds a huge constant to the whole row.
template <class T>
struct Softmax {
  T max, sum;
};

template <class T>
struct Kernels {
  /// Values in a vector, and the most columns in a panel.
  Index lanes, panel_width;

  /// `a` times a panel: `a.size` rows of `columns` values, each padded to whole vectors. Meanwhile
  /// it fetches `a.size * next_width` values from `next` into the cache, at an even pace.
  void (*multiply)(Target<T> out, Block<T> a, const T* panel, Index columns, const T* next,
                   Index next_width);
  /// `a` times the transpose of `count` rows that are `stride` apart.
  void (*dot)(const Target<T>& out, const Block<T>& a, const T* b, Index stride, Index count);
  /// Both write whole vectors, so `stride` must have room for them.
  void (*copy)(T* to, Index stride, Block<T> from);
  void (*transpose)(T* to, Index stride, Block<T> from);

  void (*step)(Cell cell, const StepRow<T>& row, const Norms<T>& norms);
  void (*unstep)(Cell cell, const GradientRow<T>& row, const Norms<T>& norms);

  /// Takes more scores into a softmax, and leaves exp(score - max) in their place. Returns the
  /// factor by which the weights of earlier keys shrink.
  T (*soften)(T* scores, Index count, Softmax<T>& softmax);
  /// Turns scores into weights, and the weights' gradients into the scores'. `out` and `d_out` are
  /// the query's output and its gradient.
  void (*unsoften)(T* scores, T* gradients, Index count, Softmax<T> taped, const T* out,
                   const T* d_out, Index size);
};

/// No instruction set's panels have longer rows.
constexpr Index widest_panel_bytes = 192;

struct KernelSet {
  Kernels<float> single;
  Kernels<double> twice;
};

extern const KernelSet baseline_kernels, avx2_kernels, avx512_kernels;

/// The best that this processor runs, or those that UNSPOOL_CPU_ISA names if they are lower.
const KernelSet& kernel_set();

template <class T>
const Kernels<T>& kernels() {
  if constexpr (std::is_same_v<T, float>) return kernel_set().single;
  if constexpr (std::is_same_v<T, double>) return kernel_set().twice;
}

}  // namespace unspool::cpu
