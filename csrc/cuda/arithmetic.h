// How the kernels make their products.
#pragma once

#include "engine/setting.h"
#include "gpu/runtime.h"

namespace unspool::cuda {

/// All but `fma` use tensor cores, and need sm_80.
enum class Arithmetic { fma, tf32, float16, bfloat16 };

/// Of those that use tensor cores.
constexpr DType dtype_of(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::tf32) return DType::float32;
  return arithmetic == Arithmetic::float16 ? DType::float16 : DType::bfloat16;
}

inline Arithmetic arithmetic_for(const Setting& setting) {
  if (gpu::compiled_architecture(setting.device) < 80) return Arithmetic::fma;
  if (setting.dtype == DType::float16) return Arithmetic::float16;
  if (setting.dtype == DType::bfloat16) return Arithmetic::bfloat16;
  return setting.tf32 ? Arithmetic::tf32 : Arithmetic::fma;
}

}  // namespace unspool::cuda
