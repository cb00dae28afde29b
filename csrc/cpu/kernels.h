// The vectorised inner loops. kernels.cpp is compiled once for each instruction set.
#pragma once

#include <cstdint>

namespace unspool {
enum class Cell;
}

namespace unspool::cpu {

/// One sequence at one step. Gate g of unit u is at `gates[g * hidden + u]`.
template <class T>
struct StepRow {
  /// Comes with both products summed, and leaves with the activations.
  T* gates;
  /// LSTM: leaves with the cell state. GRU: comes with the recurrent product of gate n, which
  /// is not in `gates`, and leaves with its bias added.
  T* extra;
  /// LSTM: the cell state before. GRU: h before.
  const T* before;
  T* h;
};

/// The same row, backwards.
template <class T>
struct GradientRow {
  const T *gates, *extra, *before;
  /// Comes with the gradient of the cell's output. Leaves with the part of the gradient of h
  /// before that does not pass through the recurrent weights.
  T* dh;
  /// The gradient of the cell state: after, and then before.
  T* dc;
  /// Gradients of the two products. They differ only in a GRU.
  T *d_input, *d_recurrent;
};

struct Units {
  std::int64_t hidden, begin, end;
};

template <class T>
struct Kernels {
  /// Columns in a panel, which is `depth` rows of so many values.
  std::int64_t panel_width;

  /// out[r][0 .. columns) += rows[r] x panel, for `count` rows of length `depth`.
  void (*multiply)(T* out, std::int64_t out_stride, const T* const* rows, std::int64_t count,
                   const T* panel, std::int64_t depth, std::int64_t columns);

  /// `bias` has the sum for each gate. A GRU's has gate n's two biases apart, as gates 2 and 3.
  void (*step)(Cell cell, const StepRow<T>& row, const T* bias, Units units);
  void (*unstep)(Cell cell, const GradientRow<T>& row, Units units);

  T (*maximum)(const T* values, std::int64_t count);
  /// values = factor * exp(values - shift). Returns their sum.
  T (*exponentiate)(T* values, std::int64_t count, T shift, T factor);
};

struct KernelSet {
  Kernels<float> single;
  Kernels<double> twice;
};

extern const KernelSet baseline_kernels, avx2_kernels, avx512_kernels;

/// The best that this processor runs, or those that UNSPOOL_CPU_ISA names if they are lower.
template <class T>
const Kernels<T>& kernels();

}  // namespace unspool::cpu
