// Reads lengths and marks, in whatever type the caller keeps them.
#pragma once

#include <cstdint>

#include "base/anywhere.h"
#include "base/views.h"

namespace unspool {

/// One axis or two of a view, for a kernel. Without data it stands for one that was left out.
struct Numbers {
  const void* data = nullptr;
  DType dtype = DType::int32;
  Index strides[2] = {1, 0};

  static Numbers of(const ConstTensor& t) {
    return {t.data, t.dtype, {t.strides[0], t.strides[1]}};
  }

  /// Of a floating-point number, the bits.
  UNSPOOL_ANYWHERE Index integer(Index first, Index second = 0) const {
    const Index at = first * strides[0] + second * strides[1], width = width_of(dtype);
    if (width == 8) return static_cast<const std::int64_t*>(data)[at];
    if (width == 4) return static_cast<const std::int32_t*>(data)[at];
    if (width == 2) return static_cast<const std::int16_t*>(data)[at];
    if (dtype == DType::int8) return static_cast<const std::int8_t*>(data)[at];
    return static_cast<const std::uint8_t*>(data)[at];
  }

  UNSPOOL_ANYWHERE bool is_nonzero(Index first, Index second) const {
    const auto bits = static_cast<std::uint64_t>(integer(first, second));
    // The shift drops the sign, since minus zero is zero too.
    return (is_real(dtype) ? bits << (65 - 8 * width_of(dtype)) : bits) != 0;
  }

  /// The nearest length from 0 to `limit`.
  UNSPOOL_ANYWHERE Index length(Index sequence, Index limit) const {
    const Index given = data ? integer(sequence) : limit;
    return given < 0 ? 0 : given > limit ? limit : given;
  }
};

}  // namespace unspool
