// Chooses among the compiled forms of a pipelined attention kernel, and launches one.
#pragma once

#include "cuda/launch.h"
#include "cuda/pipeline_block.cuh"

namespace unspool::cuda {

constexpr int most_threads(int size, int height) { return most_teams(size) * team_threads(height); }

/// A multiprocessor takes at least so many blocks. Asking for more than it can take is an error.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr int block_limit = 32;
#else
constexpr int block_limit = 16;
#endif

/// So many blocks are to fit in a multiprocessor. It is the most that leaves a thread enough
/// registers.
constexpr int least_blocks(Sum sum, int size, int height, bool plain) {
  if (most_teams(size) > 1) return plain && sum == Sum::out ? 2 : 1;
  const bool lean = plain || height == warp_rows;
  const int forward = !lean ? 16 : size == 32 ? 24 : 20;
  const int backward = lean && (size == 32 || sum == Sum::dq) ? 16 : 12;
  const int warps = sum == Sum::out ? forward : backward;
  const int blocks = warps * warp_rows / height;
  return blocks < block_limit ? blocks : block_limit;
}

using PipelineKernel = void (*)(AttentionArgs, Pipeline);

inline void launch_on(PipelineKernel kernel, unsigned blocks, int threads, int shared_bytes,
                      AttentionArgs args, Pipeline plan, Stream stream) {
  void* arguments[] = {&args, &plan};
  launch_early(reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes, arguments,
               stream);
}

template <int value>
using Constant = std::integral_constant<int, value>;

/// `find(size, height, plain)` is given those as constants, and returns the kernel.
template <int number = 0, class Find>
void launch_pipeline(const AttentionArgs& args, const Pipeline& plan, Stream stream, Find find) {
  constexpr int size = head_sizes[number];
  if constexpr (number + 1 < std::size(head_sizes)) {
    if (plan.size != size) return launch_pipeline<number + 1>(args, plan, stream, find);
  }
  PipelineKernel kernel = find(Constant<size>(), Constant<tile_rows>(), std::false_type());
  // Wider heads would gain too little for the time that it takes to compile them twice.
  if constexpr (size <= 128) {
    if (!args.mask && !args.dropout.active() && args.scale > 0)
      kernel = find(Constant<size>(), Constant<tile_rows>(), std::true_type());
  }
  if constexpr (size <= widest_for_a_warp) {
    if (plan.height == warp_rows)
      kernel = find(Constant<size>(), Constant<warp_rows>(), std::false_type());
  }
  launch_on(kernel, plan.blocks, plan.threads, plan.shared_bytes, args, plan, stream);
}

}  // namespace unspool::cuda
