// Where the rows of the caller's tensors lie in a `Packing`. The CPU and the GPU look them up
// alike.
#pragma once

#include "base/anywhere.h"
#include "base/views.h"

namespace unspool {

/// The row of a step past a sequence's end, or of an empty sequence's state.
constexpr Index padding_row = -1;
/// The row of an initial state that a reset discards.
constexpr Index discarded_row = -2;

/// For sequences [steps, batch, size] or states [slots, batch, size]. With no tables, rows keep
/// their places.
template <class Int>
struct RowMap {
  Index batch = 0;

  /// States: the rank that each direction of each sequence uses, and the ranks in a slot.
  const Int* state_ranks = nullptr;
  Index directions = 1, pitch = 0;

  /// Sequences: each one's first piece, and then the number of pieces; each piece's first step and
  /// its rank; and `Packing::offsets`.
  const Int *pieces = nullptr, *starts = nullptr, *ranks = nullptr, *offsets = nullptr;

  /// `outer` is a step or a slot.
  UNSPOOL_ANYWHERE Index row(Index outer, Index sequence) const {
    if (state_ranks) {
      const Index rank = state_ranks[outer % directions * batch + sequence];
      return rank < 0 ? rank : outer * pitch + rank;
    }
    if (!pieces) return outer * batch + sequence;
    Index piece = pieces[sequence];
    for (Index end = pieces[sequence + 1]; end - piece > 1;) {
      const Index middle = (piece + end) / 2;
      (starts[middle] <= outer ? piece : end) = middle;
    }
    const Index step = outer - starts[piece], row = Index{offsets[step]} + ranks[piece];
    return row < offsets[step + 1] ? row : padding_row;
  }
};

template <class Int>
struct RowMaps {
  RowMap<Int> sequences, initial, final;
};

}  // namespace unspool
