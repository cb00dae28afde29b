// Masks and padding of attention tensors, [batch, heads, length, size].
#pragma once

#include <cstdint>

#include "base/views.h"
#include "unspool/context.h"

namespace unspool::gpu {

/// Writes what a boolean or additive mask adds to the scores, broadcast to the shape of `bias`.
void write_bias(const Tensor& bias, const ConstTensor& mask, Stream stream);

/// Zeroes the rows past each sequence's length. `lengths` is on the GPU.
void zero_padding(const Tensor& t, const std::int32_t* lengths, Stream stream);

}  // namespace unspool::gpu
