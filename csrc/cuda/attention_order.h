// How the blocks of an attention kernel are laid out in its grid.
#pragma once

#include <algorithm>

#include "base/views.h"
#include "cuda/divider.h"

namespace unspool::cuda {

/// A block takes one tile of rows of one head, or one of the `splits` parts of that work. Several
/// heads run `together`. Among those, the tiles that see most under a causal mask come first, so
/// that each multiprocessor gets some long ones and some short ones.
struct BlockOrder {
  Divider heads, tiles, together, splits;

  /// Heads run together as far as the rows that they stream stay in the cache. A causal mask wants
  /// many, so that the long blocks start early. Otherwise few do best.
  void join_heads(Index batch, Index bytes_a_head, Index cache_bytes, bool causal) {
    const Index room = causal ? cache_bytes * 5 / 8 : cache_bytes / 12, all = batch * heads;
    const Index sections = ceil_div(all, std::max<Index>(1, room / bytes_a_head));
    together = static_cast<int>(ceil_div(all, sections));
  }

  Index blocks(Index batch) const { return round_up(batch * heads, together) * tiles * splits; }
};

/// What a block takes. If `transposed`, its rows are keys.
template <bool transposed, bool may_split>
struct BlockPlace {
  int b, head, tile, split = 0;

  UNSPOOL_ANYWHERE BlockPlace(const BlockOrder& order, int block) {
    const auto take = [&](const Divider& by) {
      const int part = block % by;
      block = block / by;
      return part;
    };
    if (may_split) split = take(order.splits);
    const int member = take(order.together), turn = take(order.tiles);
    block = block * order.together + member;
    head = take(order.heads), b = block;
    tile = transposed ? turn : order.tiles - 1 - turn;
  }

  /// The last heads to run together may be fewer than the others.
  UNSPOOL_ANYWHERE bool exists(int batch) const { return b < batch; }
};

}  // namespace unspool::cuda
