#include "cuda/tensor_map.h"

#include <cuda.h>
#include <dlfcn.h>

#include <cstring>

#include "cuda/launch.h"
#include "gpu/libraries.h"
#include "unspool/error.h"

namespace unspool::cuda {

#if CUDA_VERSION >= 12000

TensorMap map_of(const Matrices<const void>& m, const Dims& shape, int rows, int columns) {
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(gpu::loaded_library("libcuda.so.1"), "cuTensorMapEncodeTiled"));
  const auto wide = [](Index number) { return static_cast<cuuint64_t>(number); };
  const cuuint64_t length = wide(shape[2]), row = wide(16 * m.row_stride);
  const cuuint64_t sizes[] = {wide(shape[3]), length, length + 1, wide(shape[1]), wide(shape[0])},
                   strides[] = {row, row, wide(16 * m.head_stride), wide(16 * m.batch_stride)};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(columns), static_cast<cuuint32_t>(rows), 1, 1,
                            1},
                   steps[] = {1, 1, 1, 1, 1};
  auto* const origin =
      reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(m.data) - length * row);
  CUtensorMap encoded;
  const CUresult status =
      encode(&encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, origin, sizes, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE,
             columns == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw Error(text("describing an array for bulk copies failed with CUDA's error ", +status));
  TensorMap map{{}, narrow(shape[2])};
  std::memcpy(map.encoded, &encoded, sizeof map.encoded);
  return map;
}

#else

/// No kernel of this build makes bulk copies.
TensorMap map_of(const Matrices<const void>&, const Dims&, int, int) { return {}; }

#endif

}  // namespace unspool::cuda
