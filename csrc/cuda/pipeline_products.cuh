// The two products of attention in 16 bits.
#pragma once

#include "cuda/attention_scores.cuh"
#include "cuda/shared_tile.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "cuda/wgmma.cuh"
#endif

namespace unspool::cuda {

/// Each warp multiplies its own 16 rows, and a product is done when its call returns.
template <Arithmetic arithmetic>
struct WarpProducts {
  template <bool transposed, class Tile>
  __device__ __forceinline__ static void load(unsigned (&r)[4], const Tile& tile, int row,
                                              int packet) {
    load_block<transposed>(r, tile.at(lane() % 16, packet + lane() / 16) + row * Tile::row_bytes);
  }

  template <int height, int size, int width>
  __device__ __forceinline__ static void start_scores(Fragment<width>& s,
                                                      SharedTile<height, size> a,
                                                      SharedTile<width, size> b) {
    s = {};
#pragma unroll 2
    for (int packet = 0; packet < size / 8; packet += 2) {
      unsigned x[4] = {}, y[4] = {};
      load<false>(x, a, warp_row(), packet);
#pragma unroll
      for (int n = 0; n < width / 8; n += 2) {
        load<false>(y, b, 8 * n, packet);
        mma<arithmetic>(s.at[n], x, y[0], y[2]);
        mma<arithmetic>(s.at[n + 1], x, y[1], y[3]);
      }
    }
  }

  template <int size, int depth, int width>
  __device__ __forceinline__ static void start_sums(Fragment<width>& out,
                                                    const Rounded<arithmetic, depth>& p,
                                                    SharedTile<depth, size> b) {
#pragma unroll
    for (int k = 0; k < depth; k += 16) {
#pragma unroll
      for (int n = 0; n < width / 8; n += 2) {
        unsigned y[4] = {};
        load<true>(y, b, k, n);
        mma<arithmetic>(out.at[n], p.at[k / 16], y[0], y[1]);
        mma<arithmetic>(out.at[n + 1], p.at[k / 16], y[2], y[3]);
      }
    }
  }

  template <int running, int width>
  __device__ static void await(Fragment<width>&) {}
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Four warps multiply 64 rows together, and a product runs while they go on.
template <Arithmetic arithmetic>
struct WarpgroupProducts {
  /// Keeps the compiler from moving its uses past this point, either way.
  template <int width>
  __device__ __forceinline__ static void pin(Fragment<width>& sums) {
    sums.each([](float& value, int, int) { settle(value); });
  }

  /// Starts s = a b'.
  template <int height, int size, int width>
  __device__ __forceinline__ static void start_scores(Fragment<width>& s,
                                                      SharedTile<height, size> a,
                                                      SharedTile<width, size> b) {
    wgmma::begin();
    wgmma::multiply<arithmetic, width, 0>(s.at, wgmma::describe(a, 0, 0), wgmma::describe(b, 0, 0));
#pragma unroll
    for (int packet = 2; packet < size / 8; packet += 2) {
      wgmma::multiply<arithmetic, width, 1>(s.at, wgmma::describe(a, 0, packet),
                                            wgmma::describe(b, 0, packet));
    }
    wgmma::commit();
  }

  /// Starts out += p b, for the first columns of b.
  template <int size, int depth, int width>
  __device__ __forceinline__ static void start_sums(Fragment<width>& out,
                                                    const Rounded<arithmetic, depth>& p,
                                                    SharedTile<depth, size> b) {
    constexpr int columns = width % 128 == 0 ? 128 : width % 64 == 0 ? 64 : 32;
    pin(out);
    wgmma::begin();
#pragma unroll
    for (int k = 0; k < depth; k += 16) {
#pragma unroll
      for (int n = 0; n < width / 8; n += columns / 8) {
        wgmma::multiply<arithmetic, columns>(out.at + n, p.at[k / 16], wgmma::describe(b, k, n));
      }
    }
    wgmma::commit();
  }

  /// Waits for a product, while so many that were started after it may still be `running`.
  template <int running, int width>
  __device__ __forceinline__ static void await(Fragment<width>& sums) {
    wgmma::wait<running>();
    pin(sums);
  }
};

#else

template <Arithmetic arithmetic>
using WarpgroupProducts = WarpProducts<arithmetic>;

#endif

}  // namespace unspool::cuda
