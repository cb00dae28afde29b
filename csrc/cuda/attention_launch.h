// What the attention kernels are given.
#pragma once

#include <cstdint>

#include "base/dropout.h"
#include "base/views.h"
#include "cuda/arithmetic.h"

namespace unspool::cuda {

/// Queries, and keys, in a tile.
constexpr int tile_rows = 64;

/// [batch, heads, length, size], with dense rows.
template <class Void>
struct Matrices {
  Void* data;
  Index batch_stride, head_stride, row_stride;
};

/// A query's softmax. A pair rather than one logarithm, which would round the sum away where a
/// mask adds a huge constant to the whole row.
struct alignas(8) Softmax {
  float max, inverse_sum;
};

struct AttentionArgs {
  Matrices<const void> q, k, v, out_in, dout;
  Matrices<void> out, dq, dk, dv;
  DType dtype;
  /// Every row of every input starts on a multiple of 16 bytes.
  bool aligned;

  const void* mask;
  DType mask_dtype;
  Index mask_strides[4];
  /// Null, or each sequence's queries and then each one's keys.
  const std::int32_t* lengths;

  /// [batch, heads, queries]. Null for inference.
  Softmax* softmax;
  /// [batch, heads, queries]: each output row times its gradient.
  float* delta;

  int batch, heads, group, queries, keys, size, value_size, left, right;
  float scale;
  DropoutMask dropout;
};

struct Launch {
  Arithmetic arithmetic;
  Index shared_bytes_limit;
  Stream stream;
};

void launch_forward(const AttentionArgs& args, const Launch& launch);
void launch_backward(const AttentionArgs& args, const Launch& launch);

/// For these, the numbers of `softmax` and `delta` are doubles.
void launch_forward_float64(const AttentionArgs& args, double scale, Stream stream);
void launch_backward_float64(const AttentionArgs& args, double scale, Stream stream);

}  // namespace unspool::cuda
