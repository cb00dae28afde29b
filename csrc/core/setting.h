// How a call's context and tape set its problem.
#pragma once

#include <cstdlib>
#include <string_view>

#include "engine/setting.h"
#include "unspool/context.h"

namespace unspool {

/// NVIDIA_TF32_OVERRIDE=0 forbids it, as it does in NVIDIA's libraries.
inline bool allows_tf32(const Context& context, DType dtype) {
  static const bool forbidden = [] {
    const char* value = std::getenv("NVIDIA_TF32_OVERRIDE");
    return value && std::string_view(value) == "0";
  }();
  return context.tf32 && dtype == DType::float32 && !forbidden;
}

inline void set_for_forward(Setting& p, const Context& context, const Tape* tape) {
  p.training = tape != nullptr;
  p.plain_tape = tape && tape->plain;
  p.tf32 = allows_tf32(context, p.dtype);
  p.deterministic = context.deterministic;
}

/// A tape that is not plain remembers the forward pass's options.
inline void set_for_backward(Setting& p, const Context& context, const Tape& tape) {
  if (tape.plain) return set_for_forward(p, context, &tape);
  p.training = true;
  p.tf32 = tape.tf32;
}

}  // namespace unspool
