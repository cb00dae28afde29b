// The two products of attention, by a block of four warps on tiles in shared memory.
//
// A tile is 64 rows by `Width` columns. Plain FMA keeps the tensor cores' layout of a result, so
// all that lies between the products is written once.
//
//   scores(s, a, b):  s += a b'   for tiles a and b
//   apply(out, p, b): out += p b  for p in registers and tile b
#pragma once

#include "cuda/attention_scores.cuh"

namespace unspool::cuda {

constexpr int block_threads = 128;

using Scores = Fragment<tile_rows>;

template <Arithmetic arithmetic, int Width>
struct Products;

/// Rows are padded by 16 bytes, which spreads the rows that are read together over the banks.
template <class Stored, int Width>
struct Tiles {
  using Element = Stored;
  static constexpr int width = Width;
  static constexpr int lanes = 16 / sizeof(Element);
  static constexpr int pitch = Width + lanes;
  static constexpr int elements = tile_rows * pitch;
};

template <int Width>
struct Products<Arithmetic::fma, Width> : Tiles<float, Width> {
  using Tiles<float, Width>::pitch;

  __device__ static float round(float x) { return x; }

  __device__ static void scores(Scores& s, const float* a, const float* b, int depth) {
    const auto four = [](const float* at) { return *reinterpret_cast<const float4*>(at); };
#pragma unroll 1
    for (int k = 0; k < depth; k += 4) {
      const float4 rows[] = {four(a + row_of(0) * pitch + k), four(a + row_of(2) * pitch + k)};
#pragma unroll
      for (int n = 0; n < tile_rows / 8; ++n) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 x = rows[i / 2], y = four(b + column_of(n, i) * pitch + k);
          s.at[n][i] = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, s.at[n][i]))));
        }
      }
    }
  }

  __device__ static void apply(Fragment<Width>& out, const Scores& p, const float* b) {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int k = 0; k < tile_rows / 4; ++k) {
        const float upper = __shfl_sync(whole_warp, p.at[k / 2][k % 2], holder, 4);
        const float lower = __shfl_sync(whole_warp, p.at[k / 2][k % 2 + 2], holder, 4);
        const float* row = b + (k / 2 * 8 + holder * 2 + k % 2) * pitch;
#pragma unroll
        for (int n = 0; n < Width / 8; ++n) {
          const float2 y = *reinterpret_cast<const float2*>(row + column_of(n, 0));
          out.at[n][0] += upper * y.x;
          out.at[n][1] += upper * y.y;
          out.at[n][2] += lower * y.x;
          out.at[n][3] += lower * y.y;
        }
      }
    }
  }
};

template <int Width>
struct Products<Arithmetic::tf32, Width> : Tiles<float, Width> {
  using Tiles<float, Width>::pitch;

  __device__ static float round(float x) { return __uint_as_float(round_to_tf32(x)); }

  __device__ static void add(float (&c)[4], float a0, float a1, float a2, float a3, float b0,
                             float b1) {
    const unsigned a[] = {__float_as_uint(a0), __float_as_uint(a1), __float_as_uint(a2),
                          __float_as_uint(a3)};
    mma<Arithmetic::tf32>(c, a, __float_as_uint(b0), __float_as_uint(b1));
  }

  __device__ static void scores(Scores& s, const float* a, const float* b, int depth) {
    const float* upper = a + row_of(0) * pitch + lane() % 4;
    const float* lower = upper + 8 * pitch;
#pragma unroll 1
    for (int k = 0; k < depth; k += 8) {
#pragma unroll
      for (int n = 0; n < tile_rows / 8; ++n) {
        const float* column = b + (n * 8 + lane() / 4) * pitch + lane() % 4 + k;
        add(s.at[n], upper[k], lower[k], upper[k + 4], lower[k + 4], column[0], column[4]);
      }
    }
  }

  /// The instruction wants depths t and t + 4 of a lane that holds 2t and 2t + 1. A sum does not
  /// mind the order, so b's rows are read in the order that p already has.
  __device__ static void apply(Fragment<Width>& out, const Scores& p, const float* b) {
#pragma unroll
    for (int k = 0; k < tile_rows / 8; ++k) {
      const float a[] = {round(p.at[k][0]), round(p.at[k][2]), round(p.at[k][1]),
                         round(p.at[k][3])};
      const float* rows = b + column_of(k, 0) * pitch + lane() / 4;
#pragma unroll
      for (int n = 0; n < Width / 8; ++n) {
        add(out.at[n], a[0], a[1], a[2], a[3], rows[n * 8], rows[n * 8 + pitch]);
      }
    }
  }
};

/// float16 and bfloat16.
template <Arithmetic arithmetic, int Width>
struct Products : Tiles<std::uint16_t, Width> {
  using Tiles<std::uint16_t, Width>::pitch;

  template <bool transposed>
  __device__ static void load(unsigned (&r)[4], const std::uint16_t* corner) {
    load_block<transposed>(r, shared_address(corner + lane() % 16 * pitch + lane() / 16 * 8));
  }

  __device__ static void scores(Scores& s, const std::uint16_t* a, const std::uint16_t* b,
                                int depth) {
#pragma unroll 2
    for (int k = 0; k < depth; k += 16) {
      unsigned x[4] = {}, y[4] = {};
      load<false>(x, a + warp_row() * pitch + k);
#pragma unroll
      for (int n = 0; n < tile_rows / 8; n += 2) {
        load<false>(y, b + n * 8 * pitch + k);
        mma<arithmetic>(s.at[n], x, y[0], y[2]);
        mma<arithmetic>(s.at[n + 1], x, y[1], y[3]);
      }
    }
  }

  __device__ static void apply(Fragment<Width>& out, const Scores& p, const std::uint16_t* b) {
    Rounded<arithmetic, tile_rows> rounded;
    rounded = p;
#pragma unroll
    for (int k = 0; k < tile_rows; k += 16) {
#pragma unroll
      for (int n = 0; n < Width / 8; n += 2) {
        unsigned y[4] = {};
        load<true>(y, b + k * pitch + n * 8);
        mma<arithmetic>(out.at[n], rounded.at[k / 16], y[0], y[1]);
        mma<arithmetic>(out.at[n + 1], rounded.at[k / 16], y[2], y[3]);
      }
    }
  }
};

}  // namespace unspool::cuda
