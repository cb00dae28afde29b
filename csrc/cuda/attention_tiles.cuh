// What the general attention kernels share: moving tiles, and launching.
#pragma once

#include "cuda/copies.cuh"
#include "cuda/launch.h"
#include "cuda/tile_products.cuh"

namespace unspool::cuda {

/// Up to 64 rows of one head of a tensor.
template <class Void>
struct Band {
  Void* data;
  Index first, row_stride;
  /// The rows and columns that exist. What lies beyond reads as zero, and is not written.
  int rows, columns;

  __device__ Band(const Matrices<Void>& m, int b, int head, int row, int length, int columns)
      : data(m.data),
        first(b * m.batch_stride + head * m.head_stride + row * m.row_stride),
        row_stride(m.row_stride),
        rows(length - row),
        columns(columns) {}
};
using Source = Band<const void>;

/// Fills a tile from `column` on. It is ready after `await_tiles`.
template <class P>
__device__ void load_tile(typename P::Element* tile, const Source& from, int column,
                          const AttentionArgs& args) {
  using Element = typename P::Element;
  constexpr bool as_float = std::is_same_v<Element, float>;
  const bool whole_words =
      args.aligned && from.columns % P::lanes == 0 && (!as_float || args.dtype == DType::float32);
  if (whole_words) {
    constexpr int words = P::width / P::lanes, rows_a_pass = block_threads / words;
    const int c = threadIdx.x % words * P::lanes;
#pragma unroll 4
    for (int r = threadIdx.x / words; r < tile_rows; r += rows_a_pass) {
      const bool exists = r < from.rows && column + c < from.columns;
      const auto source = [&] {
        return static_cast<const Element*>(from.data) + from.first + r * from.row_stride + column +
               c;
      };
      if constexpr (as_float) {
        float4 word = {};
        if (exists) word = *reinterpret_cast<const float4*>(source());
        word = {P::round(word.x), P::round(word.y), P::round(word.z), P::round(word.w)};
        *reinterpret_cast<float4*>(tile + r * P::pitch + c) = word;
      } else {
        copy_later(shared_address(tile + r * P::pitch + c), source(), exists);
      }
    }
    return;
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < tile_rows * P::width; i += block_threads) {
    const int r = i / P::width, c = i % P::width;
    Element value = 0;
    if (r < from.rows && column + c < from.columns) {
      const Index at = from.first + r * from.row_stride + column + c;
      if constexpr (as_float) {
        value = P::round(gpu::load_float(from.data, args.dtype, at));
      } else {
        value = static_cast<const Element*>(from.data)[at];
      }
    }
    tile[r * P::pitch + c] = value;
  }
}

template <class P>
__device__ void await_tiles() {
  std::is_same_v<typename P::Element, float> ? __syncthreads() : await_copies();
}

/// Writes a fragment, times a factor for each of the lane's two rows, from `column` on. Rows that
/// see nothing get zeros.
template <int Width, bool transposed>
__device__ void store_fragment(const Band<void>& to, int column, const ScoreRows<transposed>& rows,
                               const Fragment<Width>& values, float upper, float lower) {
#pragma unroll
  for (int n = 0; n < Width / 8; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int r = row_of(i), c = column + column_of(n, i);
      if (r >= to.rows || c >= to.columns) continue;
      gpu::store_float(to.data, rows.args.dtype, to.first + r * to.row_stride + c,
                       rows.is_blind(i / 2) ? 0 : values.at[n][i] * (i < 2 ? upper : lower));
    }
  }
}

/// A pair of tiles: `own` for the block's rows and `other` for those it passes over.
/// If `resident`, a head fits in one tile and the pair is not shared, so `own` is loaded once and
/// `other` serves a second product. Otherwise both are loaded again for each slice of the head.
template <class P>
struct TilePair {
  typename P::Element *own, *other;
  bool resident;
  bool own_loaded = false;

  __device__ TilePair(int index, bool resident) : resident(resident) {
    extern __shared__ float4 shared_memory[];
    own = reinterpret_cast<typename P::Element*>(shared_memory) +
          (resident ? 2 * index * P::elements : 0);
    other = own + P::elements;
  }

  __device__ Scores scores(const Source& a, const Source& b, const AttentionArgs& args) {
    Scores s;
    for (int column = 0; column < a.columns; column += P::width) {
      __syncthreads();
      if (!own_loaded) load_tile<P>(own, a, column, args);
      load_tile<P>(other, b, column, args);
      await_tiles<P>();
      P::scores(s, own, other, min(P::width, a.columns - column));
    }
    own_loaded = resident;
    return s;
  }

  /// `loaded` says that `b` is the one that `scores` was last given.
  __device__ void apply(Fragment<P::width>& out, const Scores& p, const Source& b, int column,
                        bool loaded, const AttentionArgs& args) {
    if (!loaded || !resident) {
      __syncthreads();
      load_tile<P>(other, b, column, args);
      await_tiles<P>();
    }
    P::apply(out, p, other);
  }
};

/// A block's share of the work: one tile of rows of one head, and one slice of the output columns.
/// Under a causal mask several heads run together, and their tiles that see most come first, so
/// that each multiprocessor gets some long ones and some short ones.
template <bool transposed>
struct Share {
  /// Of all the heads that run together. What they stream must stay in the L2 cache.
  static constexpr int most_rows = 1 << 14;
  int b, head, row, column;

  __device__ Share(const AttentionArgs& args, int heads, int length, int columns, int width) {
    const unsigned slices = (columns + width - 1) / width;
    const unsigned tiles = (length + tile_rows - 1) / tile_rows, a_head = slices * tiles;
    const unsigned most = args.right ? 1 : max(1, most_rows / max(args.queries, args.keys));
    const unsigned first = blockIdx.x / a_head / most * most;
    const unsigned together = min(gridDim.x / a_head - first, most);
    const unsigned place = blockIdx.x - first * a_head, turn = place / together / slices;
    column = place / together % slices * width;
    row = (transposed ? turn : tiles - 1 - turn) * tile_rows;
    head = (first + place % together) % heads;
    b = (first + place % together) / heads;
  }
};

inline Index count_shares(const AttentionArgs& args, int heads, int length, int columns,
                          int width) {
  return Index{args.batch} * heads * ceil_div(length, tile_rows) * ceil_div(columns, width);
}

/// Whether any of the block's rows sees a part of the tile from `first` on.
template <bool transposed>
__device__ bool is_seen(const ScoreRows<transposed>& rows, int first) {
  const auto sees = [&](Sight s) { return max(s.begin, first) < min(s.end, first + tile_rows); };
  return !rows.args.segments || __syncthreads_or(sees(rows.sight[0]) || sees(rows.sight[1]));
}

/// Calls `run` with a value of the `Products` type that suits the launch.
template <class Run>
void with_products(const AttentionArgs& args, const Launch& launch, Run run) {
  const bool wide = std::max(args.size, args.value_size) > 64;
  switch (launch.arithmetic) {
    case Arithmetic::fma:
      // Wide tiles of floats are slow to compile, and too large for the GPUs that need FMA most.
      return run(Products<Arithmetic::fma, 64>{});
    case Arithmetic::tf32:
      return wide ? run(Products<Arithmetic::tf32, 128>{}) : run(Products<Arithmetic::tf32, 64>{});
    // The pipelined kernels leave only the widest heads.
    case Arithmetic::float16:
      return run(Products<Arithmetic::float16, 128>{});
    case Arithmetic::bfloat16:
      return run(Products<Arithmetic::bfloat16, 128>{});
  }
}

/// Launches a kernel that would like `pairs` pairs of tiles.
template <class P>
void launch_tiles(void (*kernel)(AttentionArgs, bool), Index blocks, int pairs,
                  const AttentionArgs& args, const Launch& launch) {
  constexpr int pair_bytes = 2 * P::elements * sizeof(typename P::Element);
  const int most = pairs * pair_bytes <= launch.shared_bytes_limit ? pairs : 1;
  const bool resident = most == pairs && std::max(args.size, args.value_size) <= P::width;
  allow_shared_memory(reinterpret_cast<const void*>(kernel));
  kernel<<<static_cast<unsigned>(blocks), block_threads, (resident ? pairs : 1) * pair_bytes,
           launch.stream.handle()>>>(args, resident);
  gpu::check_launch("the attention kernel");
}

}  // namespace unspool::cuda
