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
template <Arithmetic arithmetic, int Width>
struct Tiles {
  static constexpr DType dtype =
      arithmetic == Arithmetic::fma ? DType::float32 : dtype_of(arithmetic);
  using Element = std::conditional_t<dtype == DType::float32, float, std::uint16_t>;
  static constexpr int width = Width;
  static constexpr int lanes = 16 / sizeof(Element);
  static constexpr int pitch = Width + lanes;
  static constexpr int elements = tile_rows * pitch;
  static constexpr bool is_tf32 = arithmetic == Arithmetic::tf32;
};

/// Reading shared memory is the bound here. So during a product, two lanes that are four apart pool
/// their four rows and take every other column each, which makes each read serve twice as many
/// sums.
template <int Width>
struct Products<Arithmetic::fma, Width> : Tiles<Arithmetic::fma, Width> {
  using Tiles<Arithmetic::fma, Width>::pitch;

  __device__ static int parity() { return lane() / 4 % 2; }

  /// From the usual layout to that one, or back. There `at[n][i]` is in the pair's row i.
  template <int columns>
  __device__ static void trade(Fragment<columns>& f) {
#pragma unroll
    for (int e = 0; e < f.count; e += 2) {
      float &even = f.at[e / 4][e % 4], &odd = f.at[e / 4][e % 4 + 1];
      const float taken = __shfl_xor_sync(whole_warp, parity() ? even : odd, 4);
      even = parity() ? taken : even, odd = parity() ? odd : taken;
    }
  }

  __device__ static void scores(Scores& s, const float* a, const float* b, int depth) {
    const auto four = [](const float* at) { return *reinterpret_cast<const float4*>(at); };
    a += (row_of(0) - parity()) * pitch, b += column_of(0, parity()) * pitch;
    trade(s);
#pragma unroll 1
    for (int k = 0; k < depth; k += 4) {
      const float4 rows[] = {four(a + k), four(a + pitch + k), four(a + 8 * pitch + k),
                             four(a + 9 * pitch + k)};
#pragma unroll
      for (int n = 0; n < tile_rows / 8; ++n) {
        const float4 y = four(b + n * 8 * pitch + k);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 x = rows[i];
          s.at[n][i] = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, s.at[n][i]))));
        }
      }
    }
    trade(s);
  }

  __device__ static void apply(Fragment<Width>& out, const Scores& p, const float* b) {
    b += column_of(0, parity());
    trade(out);
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int k = 0; k < tile_rows / 4; ++k) {
        const float* row = b + (k / 2 * 8 + holder * 2 + k % 2) * pitch;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float x =
              __shfl_sync(whole_warp, p.at[k / 2][k % 2 + i / 2 * 2], i % 2 * 4 + holder, 8);
#pragma unroll
          for (int n = 0; n < Width / 8; ++n) out.at[n][i] += x * row[n * 8];
        }
      }
    }
    trade(out);
  }
};

/// In bytes, the tensor cores take the operands of the scores alike in every type.
template <Arithmetic arithmetic, int Width>
struct TensorTiles : Tiles<arithmetic, Width> {
  using typename Tiles<arithmetic, Width>::Element;
  using Tiles<arithmetic, Width>::lanes;
  using Tiles<arithmetic, Width>::pitch;

  template <bool transposed>
  __device__ static void load(unsigned (&r)[4], const Element* corner) {
    load_block<transposed>(r, shared_address(corner + lane() % 16 * pitch + lane() / 16 * lanes));
  }

  __device__ static void scores(Scores& s, const Element* a, const Element* b, int depth) {
#pragma unroll 2
    for (int k = 0; k < depth; k += 2 * lanes) {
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
};

template <int Width>
struct Products<Arithmetic::tf32, Width> : TensorTiles<Arithmetic::tf32, Width> {
  using Tiles<Arithmetic::tf32, Width>::pitch;

  /// The instruction wants depths t and t + 4 of a lane that holds 2t and 2t + 1. A sum does not
  /// mind the order, so b's rows are read in the order that p already has.
  __device__ static void apply(Fragment<Width>& out, const Scores& p, const float* b) {
#pragma unroll
    for (int k = 0; k < tile_rows / 8; ++k) {
      const unsigned a[] = {round_to_tf32(p.at[k][0]), round_to_tf32(p.at[k][2]),
                            round_to_tf32(p.at[k][1]), round_to_tf32(p.at[k][3])};
      const float* rows = b + column_of(k, 0) * pitch + lane() / 4;
#pragma unroll
      for (int n = 0; n < Width / 8; ++n) {
        mma<Arithmetic::tf32>(out.at[n], a, __float_as_uint(rows[n * 8]),
                              __float_as_uint(rows[n * 8 + pitch]));
      }
    }
  }
};

/// float16 and bfloat16.
template <Arithmetic arithmetic, int Width>
struct Products : TensorTiles<arithmetic, Width> {
  using Tiles<arithmetic, Width>::pitch;

  __device__ static void apply(Fragment<Width>& out, const Scores& p, const std::uint16_t* b) {
    Rounded<arithmetic, tile_rows> rounded;
    rounded = p;
#pragma unroll
    for (int k = 0; k < tile_rows; k += 16) {
#pragma unroll
      for (int n = 0; n < Width / 8; n += 2) {
        unsigned y[4] = {};
        Products::template load<true>(y, b + k * pitch + n * 8);
        mma<arithmetic>(out.at[n], rounded.at[k / 16], y[0], y[1]);
        mma<arithmetic>(out.at[n + 1], rounded.at[k / 16], y[2], y[3]);
      }
    }
  }
};

}  // namespace unspool::cuda
