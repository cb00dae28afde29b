// A block of a pipelined attention kernel: its share of the work, and the moving of its tiles.
#pragma once

#include "cuda/pipeline_launch.h"
#include "cuda/pipeline_products.cuh"

namespace unspool::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_bulk_copies = true;
#else
constexpr bool has_bulk_copies = false;
#endif

template <Sum sum>
using Place = BlockPlace<sum == Sum::dk_and_dv, sum == Sum::out>;

/// A block's share of the work, and its shared memory: the tiles that it owns, and then two stages
/// of two streaming tiles.
template <Arithmetic arithmetic, Sum sum, int size, int height, bool plain>
class PipelineBlock {
 public:
  static constexpr bool transposed = sum == Sum::dk_and_dv;
  static constexpr int width = streamed_rows(sum, size, height, own_architecture);
  static constexpr int threads = team_threads(height);
  using Products = std::conditional_t<height == warp_rows, WarpProducts<arithmetic>,
                                      WarpgroupProducts<arithmetic>>;
  /// Whether the copy engine brings the streaming tiles, at the word of the first thread.
  static constexpr bool bulk = has_bulk_copies && height == tile_rows;
  /// The matrices of which it owns a tile.
  static constexpr int kinds = sum == Sum::out ? 1 : 2;
  using Own = SharedTile<height, size>;
  using Streamed = SharedTile<width, size>;
  static constexpr int stage_bytes =
      2 * Streamed::bytes + (transposed ? width * sizeof(Recalled) : 0);

  __device__ PipelineBlock(const AttentionArgs& args, const Pipeline& plan, const Place<sum>& place)
      : args(args),
        plan(plan),
        place(place),
        lengths(args, place.b),
        first_row((place.tile * owned() + owner()) * height),
        rows(args, lengths, place.head * fold(), first_row, fold()) {
    const int first = place.tile * owned() * height;
    seen_ = sight_of<transposed>(args, lengths, first / fold(),
                                 (first + owned() * height - 1) / fold());
    if (args.segments) narrow_to_segments();
    count = static_cast<unsigned>(max(0, seen_.end - seen_.begin) + width - 1) / width;
    if (sum == Sum::out && plan.order.splits > 1) {
      const int each = (count + plan.order.splits - 1) / plan.order.splits;
      seen_.begin += place.split * each * width;
      count = min(each, count - place.split * each);
    }
    if (bulk && threadIdx.x == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) open_barrier(barrier(i / 2, i % 2));
      show_writes();
    }
  }

  /// Those of the plan, as constants where they can be.
  __device__ int owned() const { return most_teams(size) == 1 ? 1 : plan.owned; }
  __device__ Divider fold() const {
    constexpr Divider one;
    return transposed ? one : plan.fold;
  }

  __device__ int owner() const { return divides_sums(sum, size) ? 0 : team; }

  /// The first position of a streaming tile.
  __device__ int position(int tile) const { return seen_.begin + tile * width; }

  __device__ Own own(int kind) const { return {base() + (owner() * kinds + kind) * Own::bytes}; }
  __device__ unsigned stage(int number) const {
    return base() + owned() * kinds * Own::bytes + (number & 1) * stage_bytes;
  }
  __device__ Streamed streamed(int number, int kind) const {
    return {stage(number) + kind * Streamed::bytes};
  }

  /// Calls `run(kind)` for those of two streaming tiles that this thread has a part in loading.
  template <class Run>
  __device__ __forceinline__ void share_out(Run run) const {
    if constexpr (bulk) {
      if (threadIdx.x == 0) run(0), run(1);
    } else {
      if (team == 0) run(0);
      if (most_teams(size) == 1 || team == 1 || blockDim.x == threads) run(1);
    }
  }

  /// All threads meet. Those who copy the streaming tiles themselves wait for them here.
  __device__ static void meet() { bulk ? __syncthreads() : await_copies(); }

  /// A streaming tile, for use. The block must have met since its loading began.
  __device__ __forceinline__ Streamed arrived(int number, int kind) const {
    if constexpr (bulk) {
      while (!has_passed(barrier(number, kind), number >> 1 & 1)) continue;
    }
    return streamed(number, kind);
  }

  template <class Void>
  __device__ auto* row_in(const Matrices<Void>& m, int head, int position) const {
    using Packet = std::conditional_t<std::is_const_v<Void>, const uint4, uint4>;
    const unsigned offset = head * static_cast<unsigned>(m.head_stride) +
                            position * static_cast<unsigned>(m.row_stride);
    return static_cast<Packet*>(m.data) + place.b * m.batch_stride + static_cast<int>(offset);
  }

  template <class Void>
  __device__ auto* own_row(const Matrices<Void>& m, int row) const {
    const int all = first_row + row;
    return row_in(m, place.head * fold() + all % fold(), all / fold());
  }

  __device__ __forceinline__ void load_own(int kind, const Matrices<const void>& m,
                                           int columns) const {
    if (divides_sums(sum, size) && kind != team) return;
    own(kind).template load<threads>([&](int row, int more) { return own_row(m, row + more); },
                                     lengths.own(transposed) * fold() - first_row, columns);
  }

  /// Into the stage of that `number`.
  __device__ __forceinline__ void load_streamed(int number, int kind, const Matrices<const void>& m,
                                                int head, int first, int columns) const {
    const Streamed tile = streamed(number, kind);
    if constexpr (bulk) {
      tile.load_in_bulk(plan.maps[kind], place.b, head, first, seen_.end, barrier(number, kind));
    } else {
      const int stride = static_cast<int>(m.row_stride);
      tile.template load<threads>(
          [&](int row, int more) { return row_in(m, head, first + row) + Index{more} * stride; },
          seen_.end - first, columns);
    }
  }

  __device__ __forceinline__ void load_keys_or_values(int tile, int kind) const {
    load_streamed(tile, kind, kind ? args.v : args.k, place.head, position(tile),
                  kind ? args.value_size : args.size);
  }

  /// Writes sums, times a factor for each of the lane's rows, by way of one of the block's own
  /// tiles. Rows that see nothing get zeros. No warp may still need that tile.
  __device__ __forceinline__ void store(int kind, const Matrices<void>& m, int columns,
                                        Fragment<size>& sums, float upper, float lower) const {
    const Own tile{own(kind).address - base()};
    char* const memory = reinterpret_cast<char*>(shared_packets());
    if (__ballot_sync(whole_warp, rows.is_blind(0) || rows.is_blind(1)))
      sums.each([&](float& sum_, int half, int) { sum_ = rows.is_blind(half) ? 0 : sum_; });
    const unsigned first = tile.at(row_of(0), 0) + lane() % 4 * 4;
#pragma unroll
    for (int e = 0; e < size / 4; ++e) {
      const int n = e / 2, half = e % 2;
      const float factor = half ? lower : upper;
      const unsigned to =
          (first ^ n % Own::packets * 16) + Own{0}.corner(8 * half, n - n % Own::packets);
      *reinterpret_cast<unsigned*>(memory + to) =
          pair_of<arithmetic>(sums.at[n][2 * half] * factor, sums.at[n][2 * half + 1] * factor);
    }
    __syncwarp();
    const int end = (transposed ? args.keys : args.queries) * fold() - first_row;
#pragma unroll
    for (int pass = 0; pass < 16; pass += 32 / Own::packets) {
      const int row = warp_row() + pass + lane() / Own::packets;
      uint4* to = own_row(m, row);
#pragma unroll
      for (int slab = 0; slab < size / 8; slab += Own::packets) {
        const int packet = slab + lane() % Own::packets;
        if (row < end && 8 * packet < columns)
          to[packet] = *reinterpret_cast<const uint4*>(memory + tile.at(row, packet));
      }
    }
  }

  __device__ static unsigned base() { return shared_address(shared_packets()); }

  const AttentionArgs& args;
  const Pipeline& plan;
  const int team = most_teams(size) == 1 ? 0 : __shfl_sync(whole_warp, threadIdx.x / threads, 0);
  const Place<sum> place;
  const Lengths lengths;
  const int first_row;
  ScoreRows<transposed, plain> rows;
  /// Whether no row of this warp sees anything, so that its scores need no work.
  const bool idle = __all_sync(whole_warp, rows.is_blind(0) && rows.is_blind(1));
  /// Of streaming tiles, which may be below zero.
  int count;

 private:
  __device__ unsigned barrier(int number, int kind) const {
    return base() + plan.shared_bytes - barrier_bytes + 8 * (2 * (number & 1) + kind);
  }

  __device__ void narrow_to_segments() {
    int* bounds = reinterpret_cast<int*>(shared_packets());
    if (threadIdx.x == 0) bounds[0] = seen_.end, bounds[1] = 0;
    __syncthreads();
    const Sight own = lane() % 2 ? rows.sight[1] : rows.sight[0];
    if (lane() % 4 < 2 && own.begin < own.end)
      atomicMin(bounds, own.begin), atomicMax(bounds + 1, own.end);
    __syncthreads();
    seen_ = {bounds[0], bounds[1], false};
    __syncthreads();
  }

  Sight seen_;
};

}  // namespace unspool::cuda
