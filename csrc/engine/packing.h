// The packed order of a ragged batch. Sequences are cut into pieces at their resets, and the pieces
// are laid out step by step, the longest first, with no padding.
#pragma once

#include <vector>

#include "base/row_map.h"
#include "engine/recurrent.h"

namespace unspool {

class Packing {
 public:
  explicit Packing(const RnnProblem& problem);

  /// The pieces' lengths by rank, without the empty sequences.
  std::vector<Index> lengths;
  /// The first row of each step, and then the number of rows.
  std::vector<Index> offsets;
  /// All that the maps read. Empty unless the problem is ragged.
  std::vector<Index> tables;

  Index pieces() const { return static_cast<Index>(lengths.size()); }
  Index longest() const { return lengths.front(); }
  Index rows() const { return offsets.back(); }
  /// Pieces that reach their step `t`.
  Index active(Index t) const { return offsets[t + 1] - offsets[t]; }

  /// `copy` holds `tables`, on the device that will use the maps.
  template <class Int>
  RowMaps<Int> maps(const Int* copy) const {
    if (tables.empty()) return {{batch_}, {batch_}, {batch_}};
    return {{batch_, nullptr, 1, 0, copy + at_.pieces, copy + at_.starts, copy + at_.ranks,
             copy + at_.offsets},
            {batch_, copy + at_.initial, directions_, pieces()},
            {batch_, copy + at_.final, directions_, pieces()}};
  }

 private:
  void cut(const RnnProblem& problem);
  /// Returns where in `tables` it begins.
  Index append(const std::vector<Index>& table);

  Index batch_, directions_;
  struct {
    Index pieces, starts, ranks, offsets, initial, final;
  } at_{};
};

}  // namespace unspool
