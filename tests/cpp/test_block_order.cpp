// The order of the attention kernels' blocks, which needs no GPU to check.
#include <random>
#include <set>
#include <tuple>

#include "cuda/attention_order.h"
#include "expect.h"

using namespace unspool::cuda;

int main() {
  std::minstd_rand random;
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  for (int trial = 0; trial < 300; ++trial) {
    const int batch = up_to(5), bytes_a_head = up_to(300);
    BlockOrder order{up_to(9), up_to(6), 1, up_to(3)};
    order.join_heads(batch, bytes_a_head, 1600, trial % 2);
    EXPECT(order.together == 1 || order.together * bytes_a_head <= 1000);

    std::multiset<std::tuple<int, int, int, int>> taken;
    for (int block = 0; block < order.blocks(batch); ++block) {
      const BlockPlace<false, true> place(order, block);
      if (place.exists(batch)) taken.insert({place.b, place.head, place.tile, place.split});
      // Under a causal mask, the last queries see most, and the first keys are seen by most.
      if (block >= order.together * order.splits) continue;
      EXPECT(place.tile == order.tiles - 1 && (BlockPlace<true, true>(order, block).tile == 0));
    }
    const int all = batch * order.heads * order.tiles * order.splits;
    EXPECT(static_cast<int>(taken.size()) == all);
    for (int i = 0; i < all; ++i) {
      const int head = i / order.splits / order.tiles;
      EXPECT(taken.count({head / order.heads, head % order.heads, i / order.splits % order.tiles,
                          i % order.splits}) == 1);
    }
  }
  return failures;
}
