// Large matrix products, on cuBLASLt. They are summed in float32, in the same order on every run.
#pragma once

#include "engine/engine.h"

namespace unspool::cuda {

/// Dense and row-major. `transposed` multiplies by its transpose.
struct Matrix {
  const void* data;
  Index rows, columns;
  bool transposed = false;

  Matrix t() const { return {data, rows, columns, !transposed}; }
  /// As it is multiplied.
  Index height() const { return transposed ? columns : rows; }
  Index width() const { return transposed ? rows : columns; }
};

/// `out = a b`, or with `add`, `out += a b`.
void gemm(void* out, const Matrix& a, const Matrix& b, bool add, const Setting& setting,
          const Workspace& workspace);

}  // namespace unspool::cuda
