// Tiles of 16-bit rows in shared memory, laid out as Hopper's tensor cores read them.
#pragma once

#include "cuda/copies.cuh"
#include "cuda/pipeline_launch.h"
#include "cuda/signals.cuh"

namespace unspool::cuda {

/// The columns are cut into slabs of 64 or 128 bytes. Within a slab, each row's packets of 16 bytes
/// are shuffled, so that eight rows of a column fall into different banks. It starts on 1,024
/// bytes.
template <int rows_, int size>
struct SharedTile {
  static constexpr int rows = rows_, bytes = rows * size * 2;
  /// In a slab's row.
  static constexpr int packets = slab_columns(size) / 8;
  static constexpr int row_bytes = 16 * packets, slab_bytes = rows * row_bytes;

  /// Without the shuffle.
  __device__ unsigned corner(int row, int packet) const {
    return address + packet / packets * slab_bytes + row * row_bytes + packet % packets * 16;
  }

  __device__ unsigned at(int row, int packet) const {
    const unsigned shuffle = packets == 8 ? row & 7 : row >> 1 & 3;
    return corner(row, 0) + ((shuffle * 16) ^ (packet & (packets - 1)) * 16) +
           static_cast<unsigned>(packet) / packets * slab_bytes;
  }

  /// By so many threads. Row a + b is at `source(a, b)`, where b is a constant, and has so many
  /// `columns`. What lies past those, or past `count` rows, is zeros.
  template <int threads, class Source>
  __device__ __forceinline__ void load(Source source, int count, int columns) const {
    constexpr int rows_a_pass = threads / packets;
    const int first = threadIdx.x % threads / packets, packet = threadIdx.x % packets;
#pragma unroll
    for (int more = 0; more < rows; more += rows_a_pass) {
      const uint4* from = source(first, more) + packet;
      // The shuffle repeats every eight rows.
      const unsigned to = at(first + more % 8, packet) + more / 8 * 8 * row_bytes;
#pragma unroll
      for (int slab = 0; slab < size / 8 / packets; ++slab) {
        const int left = 8 * (packet + packets * slab) < columns ? count - first : 0;
        copy_later(to + slab * slab_bytes, from + slab * packets, more < left);
      }
    }
  }

  /// By one thread, for the rows from `first` to `end`. The rest is zeros. The `barrier` passes
  /// when all has come.
  __device__ __forceinline__ void load_in_bulk(const TensorMap& map, int b, int head, int first,
                                               int end, unsigned barrier) const {
    expect_bytes(barrier, bytes);
#pragma unroll
    for (int packet = 0; packet < size / 8; packet += packets) {
      UNSPOOL_SM90(
          "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(corner(0, packet)),
          "l"(map.encoded), "r"(8 * packet), "r"(first + (map.length - end)), "r"(end), "r"(head),
          "r"(b), "r"(barrier) : "memory");
    }
  }

  unsigned address;
};

}  // namespace unspool::cuda
