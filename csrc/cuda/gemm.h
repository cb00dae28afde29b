// Large matrix products, on cuBLASLt. They are summed in float32 or float64, in the same order on
// every run.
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

/// A product that is planned once, and made many times on other data.
class Product {
 public:
  /// The later data must be aligned at least as well as this. `workspace` must outlive it.
  Product(const void* out, const Matrix& a, const Matrix& b, const Setting& setting,
          Workspace& workspace);

  void operator()(void* out, const void* a, const void* b, bool add = false) const;

 private:
  struct Plan;
  std::shared_ptr<const Plan> plan_;
  void* scratch_;
  Stream stream_;
};

/// `out = a b`, or with `add`, `out += a b`. Matrices of awkward sizes are padded if that pays.
void gemm(void* out, const Matrix& a, const Matrix& b, bool add, const Setting& setting,
          const Workspace& workspace);

}  // namespace unspool::cuda
