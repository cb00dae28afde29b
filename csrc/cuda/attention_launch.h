// What the attention kernels are given.
#pragma once

#include <cstdint>

#include "base/dropout.h"
#include "base/views.h"
#include "cuda/arithmetic.h"
#include "engine/workspace.h"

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

/// What the backward pass needs of a query. `delta` is its output times that one's gradient.
struct alignas(16) Recalled {
  float max, log_inverse_sum, delta;
};

/// Positions of the other side. If `scattered`, some in between belong to other segments.
struct Sight {
  int begin, end;
  bool scattered;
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
  /// Null, or [batch, queries]: each position's segment, and how far that reaches.
  const Index* segments;
  const Sight* segment_sights;

  /// [batch, heads, queries]. Null for inference.
  Softmax* softmax;
  /// [batch, heads, queries].
  Recalled* recalled;

  int batch, heads, group, queries, keys, size, value_size, left, right;
  /// `gain` is dropout's. It multiplies the finished sums, since 16 bits would round it.
  float scale, gain;
  DropoutMask dropout;
};

struct Launch {
  Arithmetic arithmetic;
  Index shared_bytes_limit, cache_bytes;
  bool causal;
  Stream stream;
};

void find_segments(AttentionArgs& args, const ConstTensor& segments, Workspace& workspace);

/// These take any size of head, in float32 or 16 bits.
void launch_forward(const AttentionArgs& args, const Launch& launch);
void launch_backward(const AttentionArgs& args, const Launch& launch);

/// For these, `softmax` holds pairs of doubles, and `recalled` a double for each delta.
void launch_forward_float64(const AttentionArgs& args, double scale, Stream stream);
void launch_backward_float64(const AttentionArgs& args, double scale, Stream stream);

}  // namespace unspool::cuda
