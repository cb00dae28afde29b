// What work costs on a GPU, for the engines' estimates. The rates are those that an H100 reaches,
// scaled by the number of multiprocessors. Another GPU's differ, but alike for every engine.
#pragma once

#include <algorithm>

#include "engine/attention.h"
#include "engine/recurrent.h"
#include "gpu/runtime.h"

namespace unspool {

class GpuRates {
 public:
  explicit GpuRates(const Setting& setting)
      : multiprocessors_(gpu::properties(setting.device).multiprocessors),
        width_(static_cast<double>(size_of(setting.dtype))),
        flops_(multiprocessors_ * (width_ == 2    ? 4.5e12
                                   : setting.tf32 ? 2.2e12
                                                  : 0.35e12)) {}

  int multiprocessors() const { return multiprocessors_; }

  /// Seconds for so many multiply-adds, in a large product.
  double multiplying(double terms) const { return 2 * terms / flops_; }

  /// Seconds to read or write so many elements.
  double moving(double elements) const { return elements * width_ / (multiprocessors_ * 20e9); }

  double product(double rows, double depth, double columns) const {
    return std::max(multiplying(rows * depth * columns),
                    moving(rows * depth + depth * columns + rows * columns));
  }

 private:
  int multiprocessors_;
  double width_, flops_;
};

/// Seconds for a recurrent problem whose layers take `step` for each step of the forward pass and
/// `backward_step` for one of the backward pass. The rest is products over all steps at once.
inline double recurrent_seconds(const RnnProblem& p, double step, double backward_step) {
  const GpuRates rates(p);
  const double rows = p.steps * p.batch, width = p.gates() * p.hidden, above = p.layers - 1;
  double products =
      rates.product(rows, p.input, width) + above * rates.product(rows, p.output(), width);
  if (p.training) {
    products = 3 * products + p.layers * rates.product(rows, p.state(), width);
    step += backward_step;
  }
  return p.directions * products + p.steps * p.layers * step;
}

/// The GPU's seconds for one step of one layer, as products and then a pass over the units, of
/// which each takes one multiprocessor `unit_seconds`. Unless they are `padded`, rows that are not
/// a multiple of 16 bytes keep a product off the tensor cores.
inline double stepwise_seconds(const RnnProblem& p, double unit_seconds, bool padded) {
  const bool aligned = padded || p.state() * width_of(p.dtype) % 16 == 0;
  const GpuRates rates(aligned ? Setting(p) : Setting{DType::float32, p.device});
  const auto product = [&](Index depth, Index columns) {
    return columns ? 5e-6 + 1.3 * rates.product(p.batch, depth, columns) : 0;
  };
  return 4e-6 + p.directions *
                    (product(p.state(), p.gates() * p.hidden) + product(p.hidden, p.projection) +
                     unit_seconds * p.batch * p.hidden / rates.multiprocessors());
}

/// The keys that a query sees, on average.
inline double visible_keys(const AttentionProblem& p) {
  const Index middle = p.queries / 2;
  const Index end = std::min(p.keys, middle + p.right + 1);
  return std::max<Index>(1, end - std::max<Index>(0, middle - p.left));
}

}  // namespace unspool
