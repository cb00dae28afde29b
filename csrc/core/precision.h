// Whether a call may round to TF32.
#pragma once

#include <cstdlib>
#include <string_view>

#include "unspool/context.h"
#include "unspool/tensor.h"

namespace unspool {

/// NVIDIA_TF32_OVERRIDE=0 forbids it, as it does in NVIDIA's libraries.
inline bool allows_tf32(const Context& context, DType dtype) {
  static const bool forbidden = [] {
    const char* value = std::getenv("NVIDIA_TF32_OVERRIDE");
    return value && std::string_view(value) == "0";
  }();
  return context.tf32 && dtype == DType::float32 && !forbidden;
}

}  // namespace unspool
