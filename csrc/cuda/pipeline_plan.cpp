#include "cuda/pipeline_plan.h"

#include <limits>

#include "cuda/launch.h"
#include "engine/gpu_rates.h"

namespace unspool::cuda {
namespace {

/// Up to this length, most of the larger tile would be padding.
constexpr int longest_short = 32;

}  // namespace

std::optional<Pipeline> plan_pipeline(const AttentionProblem& p, Sum sum) {
  const int architecture = gpu::compiled_architecture(p.device);
  const auto size = std::lower_bound(std::begin(head_sizes), std::end(head_sizes),
                                     std::max(p.size, p.value_size));
  if (width_of(p.dtype) != 2 || architecture < 80 || size == std::end(head_sizes)) return {};
  constexpr Index largest = std::numeric_limits<int>::max();
  if (p.heads * std::max(p.queries, p.keys) * (*size / 8) > largest) return {};
  const gpu::Properties& gpu = gpu::properties(p.device);
  const bool transposed = sum == Sum::dk_and_dv, divided = divides_sums(sum, *size);
  const bool is_short = *size <= widest_for_a_warp && std::max(p.queries, p.keys) <= longest_short;
  const int height = is_short ? warp_rows : tile_rows;
  const int width = streamed_rows(sum, *size, height, architecture);

  Pipeline plan{};
  plan.size = *size, plan.height = height;
  plan.fold = transposed ? 1 : narrow(p.group());
  plan.order.heads = narrow(p.kv_heads);
  const Index heads = p.batch * p.kv_heads;
  const Index rows = transposed ? p.keys : p.queries * plan.fold,
              others = transposed ? p.queries : p.keys;
  const Index stages = others > width || (transposed && p.group() > 1) ? 2 : 1;
  const auto bytes = [&](int owned) {
    const Index stage = width * (4 * plan.size + transposed * Index{sizeof(Recalled)});
    return owned * (sum == Sum::out ? 1 : 2) * height * plan.size * 2 + stages * stage +
           barrier_bytes;
  };
  if (bytes(1) > gpu.shared_bytes) return {};
  // Two teams share each streaming tile, unless that would leave multiprocessors idle.
  const bool fills = heads * ceil_div(rows, 2 * height) >= gpu.multiprocessors;
  plan.owned = !divided && rows > height && fills && bytes(2) <= gpu.shared_bytes
                   ? most_teams(plan.size)
                   : 1;
  plan.threads = (divided ? 2 : plan.owned) * team_threads(height);
  plan.shared_bytes = narrow(bytes(plan.owned));
  plan.order.tiles = narrow(ceil_div(rows, plan.owned * height));
  const Index streamed_bytes = others * (transposed ? p.group() : 1) * plan.size * 4;
  plan.order.join_heads(p.batch, streamed_bytes, gpu.cache_bytes, p.bounded_right());

  // Few queries over many keys would leave the GPU idle too.
  const Index resident =
      gpu.multiprocessors * std::clamp<Index>(gpu.shared_bytes / plan.shared_bytes, 1, 2);
  const Index most = std::min<Index>(most_splits, static_cast<Index>(visible_keys(p)) / width);
  plan.order.splits =
      sum == Sum::out && most > 3
          ? narrow(std::clamp<Index>(resident / (heads * plan.order.tiles), 1, most))
          : 1;
  const Index blocks = plan.order.blocks(p.batch);
  if (blocks > largest) return {};
  plan.blocks = static_cast<unsigned>(blocks);
  return plan;
}

}  // namespace unspool::cuda
