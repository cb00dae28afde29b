// Sums over the batch, in a fixed order, for the gradients of biases and norms.
#pragma once

#include "cuda/gemm.h"
#include "cuda/layer_args.h"

namespace unspool::cuda {

/// `LayerArgs::step_sums`, and where each part's sum goes: to two places, one or none.
struct BatchSums {
  const void* terms;
  DType dtype;
  int slots, batch, parts, hidden;
  void* targets[most_slots][2 * (cells::most_values + 1)][2];
};

void add_up(const BatchSums& sums, Stream stream);

/// Adds up the rows of a matrix.
void sum_rows(void* out, const Matrix& m, const Setting& setting, const Workspace& workspace);

}  // namespace unspool::cuda
