// Moves between a padded batch [steps, batch, features] and its packed rows.
#pragma once

#include <cstdint>

#include "engine/dropout.h"
#include "engine/views.h"

namespace unspool::gpu {

/// Where each (step, sequence) lies among the packed rows. Its arrays are on the GPU.
struct RowMap {
  /// Each sequence's rank. If null, its own index.
  const std::int32_t* ranks = nullptr;
  /// Each step's first row, and then the number of rows. If null, every step has `pitch` rows.
  const std::int32_t* offsets = nullptr;
  Index pitch = 0;
};

void pack_rows(void* packed, const ConstTensor& padded, const RowMap& map, Stream stream);

/// Places that have no row get those of `filler`, which has the strides of `padded`, or zeros.
void unpack_rows(const Tensor& padded, const void* packed, const void* filler, const RowMap& map,
                 Stream stream);

/// Dropout on packed rows, in place or not. The mask is laid over the padded `shape`, from
/// position `first`.
void drop_rows(void* target, const void* source, DType dtype, const Dims& shape, const RowMap& map,
               const DropoutMask& mask, Index first, Stream stream);

}  // namespace unspool::gpu
