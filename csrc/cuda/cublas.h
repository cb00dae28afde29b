// The few functions of cuBLASLt that the engine calls, opened at run time.
//
// They are declared here so that a build does not need cuBLAS, which is half a gigabyte. Their
// binary interface is the same from CUDA 11 to 13. Where the toolkit has the real header,
// cublas.cpp checks the constants against it.
#pragma once

#include <library_types.h>

#include <cstdint>

#include "gpu/runtime.h"

namespace unspool::cuda::cublas {

using Status = int;
/// A handle, or a descriptor of any kind.
using Object = struct Opaque*;

struct Heuristic {
  std::uint64_t algorithm[8];
  std::size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

constexpr Status allocation_failed = 3, not_supported = 15;
constexpr int compute_float32 = 68, compute_float64 = 70, compute_tf32 = 77;
/// Attributes of a product.
constexpr int transpose_a = 3, transpose_b = 4;
/// Attributes of a preference. The alignments of B, C and D follow A's.
constexpr int most_workspace = 1, reduction_schemes = 3, alignment_of_a = 5;
constexpr std::uint32_t reduce_in_compute_type = 2;

#define UNSPOOL_CUBLAS_FUNCTIONS(X)                                                             \
  X(Create, Object*)                                                                            \
  X(MatmulDescCreate, Object*, int, cudaDataType)                                               \
  X(MatmulDescSetAttribute, Object, int, const void*, std::size_t)                              \
  X(MatmulDescDestroy, Object)                                                                  \
  X(MatrixLayoutCreate, Object*, cudaDataType, std::uint64_t, std::uint64_t, std::int64_t)      \
  X(MatrixLayoutDestroy, Object)                                                                \
  X(MatmulPreferenceCreate, Object*)                                                            \
  X(MatmulPreferenceSetAttribute, Object, int, const void*, std::size_t)                        \
  X(MatmulPreferenceDestroy, Object)                                                            \
  X(MatmulAlgoGetHeuristic, Object, Object, Object, Object, Object, Object, Object, int,        \
    Heuristic*, int*)                                                                           \
  X(Matmul, Object, Object, const void*, const void*, Object, const void*, Object, const void*, \
    const void*, Object, void*, Object, const void*, void*, std::size_t, cudaStream_t)

struct Library {
#define UNSPOOL_DECLARE(name, ...) Status (*name)(__VA_ARGS__);
  UNSPOOL_CUBLAS_FUNCTIONS(UNSPOOL_DECLARE)
#undef UNSPOOL_DECLARE
};

Refusal unavailable();

/// It must be available.
const Library& library();

/// The handle of the current GPU, which all threads share.
Object handle(Device device);

/// Throws `Error`, `OutOfMemory` or `Unsupported`, naming `what`, unless the status is success.
void check(Status status, const char* what);

}  // namespace unspool::cuda::cublas
