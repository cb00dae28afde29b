// Describes matrices to Hopper's bulk copy engine.
#pragma once

#include "cuda/attention_launch.h"

namespace unspool::cuda {

/// Its axes are the column, the row, an *end*, the head and the sequence of the batch.
///
/// The engine writes zeros for what lies past an axis, and the third lets each copy choose where
/// the rows stop. Row r is at `r + length - end` on the second axis, and at `end` on the third.
struct TensorMap {
  alignas(64) std::uint64_t encoded[16];
  int length;
};

/// Of 16-bit matrices of that `shape`, whose strides count packets and are not negative. A copy
/// brings `rows` by `columns`, as one slab of a `SharedTile`.
TensorMap map_of(const Matrices<const void>& m, const Dims& shape, int rows, int columns);

}  // namespace unspool::cuda
