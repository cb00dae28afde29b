// Masks, padding and softmax statistics of attention, whose tensors are [batch, heads, length,
// size].
#pragma once

#include <cstdint>

#include "base/views.h"
#include "unspool/context.h"

namespace unspool::gpu {

/// Writes what a boolean or additive mask adds to the scores, broadcast to the shape of `bias`.
void write_bias(const Tensor& bias, const ConstTensor& mask, Stream stream);

/// Zeroes the rows past each sequence's length. `lengths` is on the GPU.
void zero_padding(const Tensor& t, const std::int32_t* lengths, Stream stream);

/// Between a `softmax_tape` in float32, and the logarithm of each row's sum of exponentials.
void softmax_from_logarithms(void* tape, const float* logarithms, Index rows, Stream stream);
void logarithms_from_softmax(float* logarithms, const void* tape, Index rows, Stream stream);

}  // namespace unspool::gpu
