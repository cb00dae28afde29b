// What the attention kernels share: moving tiles, masking scores, and launching.
#pragma once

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

/// Fills a tile from `column` on. The caller places the barriers.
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
      float4 word = {};
      if (r < from.rows && column + c < from.columns) {
        word = *reinterpret_cast<const float4*>(static_cast<const Element*>(from.data) +
                                                from.first + r * from.row_stride + column + c);
      }
      if constexpr (as_float) {
        word = {P::round(word.x), P::round(word.y), P::round(word.z), P::round(word.w)};
      }
      *reinterpret_cast<float4*>(tile + r * P::pitch + c) = word;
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

/// Writes a fragment, times a factor for each of the lane's two rows, from `column` on.
template <int Width>
__device__ void store_fragment(const Band<void>& to, int column, const Fragment<Width>& values,
                               float upper, float lower, DType dtype) {
#pragma unroll
  for (int n = 0; n < Width / 8; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int r = row_of(i), c = column + column_of(n, i);
      if (r >= to.rows || c >= to.columns) continue;
      gpu::store_float(to.data, dtype, to.first + r * to.row_stride + c,
                       values.at[n][i] * (i < 2 ? upper : lower));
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
      __syncthreads();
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
      __syncthreads();
    }
    P::apply(out, p, other);
  }
};

/// A block's share of the work: one tile of rows of one head, and one slice of the output columns.
struct Share {
  int b, head, row, column;
  int queries, keys;

  __device__ Share(const AttentionArgs& args, int heads, int length, int columns, int width) {
    const unsigned slices = (columns + width - 1) / width;
    const unsigned tiles = (length + tile_rows - 1) / tile_rows;
    column = blockIdx.x % slices * width;
    row = blockIdx.x / slices % tiles * tile_rows;
    head = blockIdx.x / slices / tiles % heads;
    b = blockIdx.x / slices / tiles / heads;
    queries = args.lengths ? args.lengths[b] : args.queries;
    keys = args.lengths ? args.lengths[args.batch + b] : args.keys;
  }

  static Index count(const AttentionArgs& args, int heads, int length, int columns, int width) {
    return Index{args.batch} * heads * ceil_div(length, tile_rows) * ceil_div(columns, width);
  }
};

/// The rows of the other side that a tile's rows can see, from the start of a tile.
struct Reach {
  int begin, end;

  __device__ Reach(int row, int length, int other_length, int before, int after)
      : begin(max(0, row - before) / tile_rows * tile_rows),
        end(row < length ? min(other_length, row + tile_rows + after) : 0) {}
};

/// A tile of scores within a head. If `transposed`, its rows are keys and its columns queries.
template <bool transposed>
struct ScoreTile {
  const AttentionArgs& args;
  const Share& share;
  int head, first_query, first_key;

  __device__ int query(int n, int i) const {
    return first_query + (transposed ? column_of(n, i) : row_of(i));
  }
  __device__ int key(int n, int i) const {
    return first_key + (transposed ? row_of(i) : column_of(n, i));
  }
  __device__ Index first_row() const { return (Index{share.b} * args.heads + head) * args.queries; }

  /// Scales the scores, adds the mask, and makes those that take no part minus infinity.
  __device__ void finish(Scores& s) const {
    const int last_query = first_query + tile_rows - 1, last_key = first_key + tile_rows - 1;
    const bool all_visible = !args.mask && last_query < share.queries && last_key < share.keys &&
                             last_query - first_key <= args.left &&
                             last_key - first_query <= args.right;
    if (all_visible) {
#pragma unroll
      for (int e = 0; e < 32; ++e) s.at[e / 4][e % 4] *= args.scale;
      return;
    }
    const Index* strides = args.mask_strides;
    const Index corner = share.b * strides[0] + head * strides[1];
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const int i = query(e / 4, e % 4), j = key(e / 4, e % 4);
      float bias = -INFINITY;
      if (i < share.queries && j < share.keys && i - j <= args.left && j - i <= args.right) {
        bias = args.mask ? gpu::load_bias(args.mask, args.mask_dtype,
                                          corner + i * strides[2] + j * strides[3])
                         : 0.f;
      }
      float& score = s.at[e / 4][e % 4];
      score = bias == -INFINITY ? bias : __fmaf_rn(score, args.scale, bias);
    }
  }

  /// Bit 4n + i says whether dropout keeps `at[n][i]`.
  __device__ unsigned kept() const {
    const DropoutMask mask = args.dropout.seeded();
    unsigned bits = 0;
#pragma unroll 1
    for (int e = 0; e < 32; ++e) {
      const Index position = (first_row() + query(e / 4, e % 4)) * args.keys + key(e / 4, e % 4);
      bits |= unsigned{mask.keeps(position)} << e;
    }
    return bits;
  }

  __device__ void drop(Scores& s, unsigned bits) const {
    const auto gain = static_cast<float>(args.dropout.gain);
#pragma unroll
    for (int e = 0; e < 32; ++e) s.at[e / 4][e % 4] *= bits >> e & 1 ? gain : 0.f;
  }
};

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
    case Arithmetic::float16:
      return wide ? run(Products<Arithmetic::float16, 128>{})
                  : run(Products<Arithmetic::float16, 64>{});
    case Arithmetic::bfloat16:
      return wide ? run(Products<Arithmetic::bfloat16, 128>{})
                  : run(Products<Arithmetic::bfloat16, 64>{});
  }
}

/// Launches a kernel that would like `pairs` pairs of tiles.
template <class P>
void launch_tiles(void (*kernel)(AttentionArgs, bool), Index blocks, int pairs,
                  const AttentionArgs& args, const Launch& launch) {
  constexpr int pair_bytes = 2 * P::elements * sizeof(typename P::Element);
  const int most = pairs * pair_bytes <= launch.shared_bytes_limit ? pairs : 1;
  const bool resident = most == pairs && std::max(args.size, args.value_size) <= P::width;
  if (most * pair_bytes > 48 * 1024) {
    // Always the same value, since another thread may be about to launch this kernel too.
    gpu::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    most * pair_bytes),
               "reserving shared memory");
  }
  kernel<<<static_cast<unsigned>(blocks), block_threads, (resident ? pairs : 1) * pair_bytes,
           launch.stream.handle()>>>(args, resident);
  gpu::check_launch("the attention kernel");
}

}  // namespace unspool::cuda
