// Brings lengths and resets that lie on the GPU into the form that the kernels read.
#pragma once

#include "base/numbers.h"
#include "unspool/context.h"

namespace unspool::gpu {

struct RecurrentMasks {
  /// [batch] and [steps, batch]. Where one is left out, its target already holds it.
  Numbers lengths, resets;
  Index steps, batch;
  /// As in `cuda::LayerArgs`. Either may be null.
  std::int32_t *length_targets, *reset_bits;
};

/// Drops the marks that lie past their sequence's end.
void gather(const RecurrentMasks& masks, Stream stream);

struct AttentionLengths {
  /// Where one is left out, its target already holds it.
  Numbers q, kv;
  Index batch, queries, keys, left;
  std::int32_t *q_targets, *kv_targets;
  /// Null, or where to put them again with 1 for each 0.
  std::int32_t *q_nonzero, *kv_nonzero;
};

/// Cuts off the queries that see no key, and the keys of a sequence that is left with no query.
void gather(const AttentionLengths& lengths, Stream stream);

}  // namespace unspool::gpu
