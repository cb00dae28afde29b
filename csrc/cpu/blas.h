// Matrix products through BLAS.
#pragma once

#include "base/views.h"

namespace unspool::cpu {

/// A row-major matrix, or the transpose of one.
template <class T>
struct Matrix {
  T* data;
  Index stride;
  bool transposed = false;

  Matrix t() const { return {data, stride, !transposed}; }
  /// The part from a row and column on.
  Matrix from(Index row, Index column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
  T* row(Index index) const { return data + index * stride; }
  operator Matrix<const T>() const { return {data, stride, transposed}; }
};

template <class T>
struct Product {
  Index rows, columns, depth;
  Matrix<const T> a, b;
  T factor = 1;

  enum class Mode { overwrite, add };

  /// On the calling thread.
  void into(Matrix<T> out, Mode mode) const;
  /// Split over the threads.
  void spread_into(Matrix<T> out, Mode mode) const;
};

}  // namespace unspool::cpu
