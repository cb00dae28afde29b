// Moves between a padded batch [steps, batch, features] and its packed rows.
#pragma once

#include <cstdint>

#include "base/dropout.h"
#include "base/row_map.h"

namespace unspool::gpu {

/// Its tables are on the GPU.
using RowMap = unspool::RowMap<std::int32_t>;

void pack_rows(void* packed, const ConstTensor& padded, const RowMap& map, Stream stream);

/// Padding gets the places of `filler`, which has the strides of `padded`, or zeros.
void unpack_rows(const Tensor& padded, const void* packed, const void* filler, const RowMap& map,
                 Stream stream);

/// Dropout on packed rows, in place or not. The mask is laid over the padded `shape`, from
/// position `first`.
void drop_rows(void* target, const void* source, DType dtype, const Dims& shape, const RowMap& map,
               const DropoutMask& mask, Index first, Stream stream);

}  // namespace unspool::gpu
