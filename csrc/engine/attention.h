// An attention problem as an engine receives it.
#pragma once

#include <vector>

#include "engine/engine.h"
#include "unspool/attention.h"

namespace unspool {

struct AttentionProblem : Setting {
  Index batch = 0, heads = 0, kv_heads = 0, queries = 0, keys = 0, size = 0, value_size = 0;
  /// Query i sees keys i - left to i + right. Causality is folded in, and a bound that cuts
  /// nothing is `queries` on the left and `keys` on the right.
  Index left = 0, right = 0;
  /// Both empty, or both one a sequence.
  std::vector<Index> q_lengths, kv_lengths;
  /// Some are among the operands, and take the place of their list. If both are, both lists are
  /// empty.
  bool lengths_on_gpu = false;
  double scale = 1;
  /// Score (b, h, i, j) is at position ((b * heads + h) * queries + i) * keys + j of the mask.
  Dropout dropout;
  /// The mask's own shape, with four axes. No axes if there is no mask.
  Dims mask_shape;
  bool additive_mask = false, segmented = false;

  bool masks_on_gpu() const { return lengths_on_gpu; }
  bool ragged() const { return lengths_on_gpu || !q_lengths.empty(); }
  bool masked() const { return mask_shape.rank() > 0; }
  bool bounded_left() const { return left < queries; }
  bool bounded_right() const { return right < keys; }
  Index group() const { return heads / kv_heads; }
  Index queries_of(Index b) const { return q_lengths.empty() ? queries : q_lengths[b]; }
  Index keys_of(Index b) const { return kv_lengths.empty() ? keys : kv_lengths[b]; }
};

/// All have dense rows, but for the mask, which has stride 0 along the axes it is broadcast over.
struct AttentionOperands {
  ConstTensor q, k, v, mask;
  /// Left out unless they are on the GPU.
  ConstTensor q_lengths{}, kv_lengths{};
  /// Of any strides, or left out.
  ConstTensor segments{};
};

/// What every engine's plain tape holds for a query, in float32 or float64: its largest score, and
/// the inverse of its sum of weights. Both are zero if it sees no key.
constexpr TapeSize softmax_tape(DType dtype) { return {dtype == DType::float64 ? 16 : 8, 0}; }

struct Attention {
  using Problem = AttentionProblem;
  using Operands = AttentionOperands;

  struct Forward : AttentionOperands {
    Tensor out;
  };

  struct Backward : AttentionOperands {
    ConstTensor out, incoming;
    AttentionGradients gradients;
  };
};

using AttentionEngine = Engine<Attention>;

}  // namespace unspool
