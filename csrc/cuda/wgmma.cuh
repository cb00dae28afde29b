// Hopper's product of 64 rows by a warpgroup, which runs while the threads go on.
#pragma once

#include "cuda/shared_tile.cuh"

#define UNSPOOL_SUMS_8(n) "+f"(d[n][0]), "+f"(d[n][1]), "+f"(d[n][2]), "+f"(d[n][3])
#define UNSPOOL_SUMS_32(n) \
  UNSPOOL_SUMS_8(n), UNSPOOL_SUMS_8(n + 1), UNSPOOL_SUMS_8(n + 2), UNSPOOL_SUMS_8(n + 3)
#define UNSPOOL_SUMS_64(n) UNSPOOL_SUMS_32(n), UNSPOOL_SUMS_32(n + 4)
#define UNSPOOL_SUMS_128(n) UNSPOOL_SUMS_64(n), UNSPOOL_SUMS_64(n + 8)
#define UNSPOOL_PLACES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define UNSPOOL_PLACES_64 \
  UNSPOOL_PLACES_32       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define UNSPOOL_PLACES_128                                                           \
  UNSPOOL_PLACES_64                                                                  \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define UNSPOOL_WGMMA_OF(type, n, operands, ...)                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" UNSPOOL_PLACES_##n "}, " operands ";"                      \
               : UNSPOOL_SUMS_##n(0)                                           \
               : __VA_ARGS__)
#define UNSPOOL_WGMMA(n, ...)                                       \
  if constexpr (columns == n && arithmetic == Arithmetic::float16)  \
    UNSPOOL_WGMMA_OF("f16", n, __VA_ARGS__);                        \
  if constexpr (columns == n && arithmetic == Arithmetic::bfloat16) \
  UNSPOOL_WGMMA_OF("bf16", n, __VA_ARGS__)

namespace unspool::cuda::wgmma {

/// Describes a tile from a corner on. The same serves whether the sum runs along its rows or
/// across.
template <class Tile>
__device__ std::uint64_t describe(const Tile& tile, int row, int packet) {
  constexpr unsigned high = (Tile::packets == 8 ? 1u : 2u) << 30 | 8 * Tile::row_bytes / 16;
  const unsigned low = tile.address / 16 % (1 << 14) + Tile{0}.corner(row, packet) / 16 +
                       (Tile::slab_bytes / 16 << 16);
  return std::uint64_t{high} << 32 | low;
}

/// d = a b', or with `add`, d += a b', over a depth of 16. Both are in shared memory.
template <Arithmetic arithmetic, int columns, int add>
__device__ __forceinline__ void multiply(float (*d)[4], std::uint64_t a, std::uint64_t b) {
  UNSPOOL_WGMMA(64, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(add));
  UNSPOOL_WGMMA(128, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(add));
}

/// d += a b over a depth of 16, with `a` as for `mma`.
template <Arithmetic arithmetic, int columns>
__device__ __forceinline__ void multiply(float (*d)[4], const unsigned (&a)[4], std::uint64_t b) {
  UNSPOOL_WGMMA(32, "{%16, %17, %18, %19}, %20, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                "r"(a[3]), "l"(b));
  UNSPOOL_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                "r"(a[3]), "l"(b));
  UNSPOOL_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                "r"(a[3]), "l"(b));
}

/// Comes before products whose registers the threads have touched.
__device__ inline void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Until no more than so many commits are `running`.
template <int running>
__device__ void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(running) : "memory");
}

}  // namespace unspool::cuda::wgmma
