// What the general attention kernels share: moving tiles, and launching.
#pragma once

#include "cuda/attention_order.h"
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

/// Before sm_80 plain FMA serves every type, and tiles of floats are filled from 16 bits too.
template <class P>
__device__ DType stored_dtype(const AttentionArgs& args) {
  return own_architecture < 80 ? args.dtype : P::dtype;
}

/// All of a thread's words are under way at once, since a block may be alone on its multiprocessor.
template <class P>
__device__ void load_words(typename P::Element* tile, const Source& from, int column) {
  using Element = typename P::Element;
  constexpr int words = P::width / P::lanes, rows_a_pass = block_threads / words;
  const int first = threadIdx.x / words, c = threadIdx.x % words * P::lanes;
  const int rows = column + c < from.columns ? from.rows - first : 0;
  const auto word = [&](int r) -> float4& {
    return *reinterpret_cast<float4*>(tile + (first + r) * P::pitch + c);
  };
  const Element* source =
      static_cast<const Element*>(from.data) + from.first + first * from.row_stride + column + c;
#pragma unroll 8
  for (int r = 0; r < tile_rows; r += rows_a_pass, source += rows_a_pass * from.row_stride) {
    if constexpr (own_architecture >= 80) {
      copy_later(shared_address(&word(r)), source, r < rows);
    } else {
      word(r) = r < rows ? *reinterpret_cast<const float4*>(source) : float4{};
    }
  }
  if constexpr (P::is_tf32) {
    await_own_copies();
#pragma unroll 4
    for (int r = 0; r < tile_rows; r += rows_a_pass) {
      const float4 w = word(r);
      word(r) = {as_tf32(w.x), as_tf32(w.y), as_tf32(w.z), as_tf32(w.w)};
    }
  }
}

/// Fills a tile from `column` on. It is ready after `await_tiles`.
template <class P>
__device__ void load_tile(typename P::Element* tile, const Source& from, int column,
                          const AttentionArgs& args) {
  using Element = typename P::Element;
  if (args.aligned && from.columns % P::lanes == 0 && stored_dtype<P>(args) == P::dtype)
    return load_words<P>(tile, from, column);
#pragma unroll 1
  for (int i = threadIdx.x; i < tile_rows * P::width; i += block_threads) {
    const int r = i / P::width, c = i % P::width;
    Element value = 0;
    if (r < from.rows && column + c < from.columns) {
      const Index at = from.first + r * from.row_stride + column + c;
      if constexpr (P::dtype == DType::float32) {
        value = gpu::load_float(from.data, stored_dtype<P>(args), at);
        if constexpr (P::is_tf32) value = as_tf32(value);
      } else {
        value = static_cast<const Element*>(from.data)[at];
      }
    }
    tile[r * P::pitch + c] = value;
  }
}

__device__ inline void await_tiles() {
  if constexpr (own_architecture >= 80) await_own_copies();
  __syncthreads();
}

/// Writes a fragment, times a factor for each of the lane's two rows, from `column` on. Rows that
/// see nothing get zeros.
template <class P, bool transposed>
__device__ void store_fragment(const Band<void>& to, int column, const ScoreRows<transposed>& rows,
                               const Fragment<P::width>& values, float upper, float lower) {
  const int first = column + column_of(0, 0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int r = row_of(2 * half), columns = r < to.rows ? to.columns - first : 0;
    const Index start = to.first + r * to.row_stride + first;
    const bool blind = rows.is_blind(half);
#pragma unroll
    for (int i = 0; i < P::width / 4; ++i) {
      const int c = i / 2 * 8 + i % 2;
      const float value = values.at[i / 2][2 * half + i % 2] * (half ? lower : upper);
      if (c < columns)
        gpu::store_float(to.data, stored_dtype<P>(rows.args), start + c, blind ? 0 : value);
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
      await_tiles();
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
      await_tiles();
    }
    P::apply(out, p, other);
  }
};

/// A block's share of the work: one tile of rows of one head, and one slice of the output columns.
template <class P, bool transposed>
struct Share : BlockPlace<transposed, true> {
  const int row = this->tile * tile_rows, column = this->split * P::width;

  __device__ explicit Share(const BlockOrder& order)
      : BlockPlace<transposed, true>(order, blockIdx.x) {}
};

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

/// Launches a kernel that sums so many `columns`, for keys if `transposed` and else for queries. It
/// would like `pairs` pairs of tiles.
template <class P>
void launch_tiles(void (*kernel)(AttentionArgs, BlockOrder, bool), bool transposed, int columns,
                  int pairs, const AttentionArgs& args, const Launch& launch) {
  BlockOrder order;
  order.heads = transposed ? args.heads / args.group : args.heads;
  order.tiles = narrow(ceil_div(transposed ? args.keys : args.queries, tile_rows));
  order.splits = narrow(ceil_div(columns, P::width));
  const Index streamed_rows = transposed ? Index{args.queries} * args.group : args.keys;
  const Index row_bytes = (Index{args.size} + args.value_size) * width_of(args.dtype);
  order.join_heads(args.batch, streamed_rows * row_bytes, launch.cache_bytes, launch.causal);

  constexpr int pair_bytes = 2 * P::elements * sizeof(typename P::Element);
  const bool resident = pairs * pair_bytes <= launch.shared_bytes_limit &&
                        std::max(args.size, args.value_size) <= P::width;
  allow_shared_memory(reinterpret_cast<const void*>(kernel));
  kernel<<<static_cast<unsigned>(order.blocks(args.batch)), block_threads,
           (resident ? pairs : 1) * pair_bytes, launch.stream.handle()>>>(args, order, resident);
  gpu::check_launch("the attention kernel");
}

}  // namespace unspool::cuda
