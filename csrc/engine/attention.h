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
  double scale = 1;
  /// Score (b, h, i, j) is at position ((b * heads + h) * queries + i) * keys + j of the mask.
  Dropout dropout;
  /// The mask's own shape, with four axes. No axes if there is no mask.
  Dims mask_shape;
  bool additive_mask = false;

  bool ragged() const { return !q_lengths.empty(); }
  bool masked() const { return mask_shape.rank() > 0; }
  bool bounded_left() const { return left < queries; }
  bool bounded_right() const { return right < keys; }
  Index group() const { return heads / kv_heads; }
  Index queries_of(Index b) const { return ragged() ? q_lengths[b] : queries; }
  Index keys_of(Index b) const { return ragged() ? kv_lengths[b] : keys; }
};

/// All have dense rows, but for the mask, which has stride 0 along the axes it is broadcast over.
struct AttentionOperands {
  ConstTensor q, k, v, mask;
};

struct Attention {
  using Problem = AttentionProblem;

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
