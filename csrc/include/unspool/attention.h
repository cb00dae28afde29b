#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "unspool/context.h"
#include "unspool/tensor.h"

namespace unspool {

/// Query i sees keys i - left to i + right. A side left out has no bound.
struct Window {
  std::optional<std::int64_t> left, right;
};

/// Inputs may have any strides. A query that sees no key gives zeros.
struct AttentionInputs {
  /// [batch, heads, length, size]. `k` and `v` may have fewer heads, each shared by a group.
  ConstTensor q, k, v;
  /// Broadcasts to [batch, heads, queries, keys]. Boolean (true takes part), or added to the
  /// scaled scores.
  ConstTensor mask;
  /// Query i sees keys 0 to i.
  bool causal = false;
  Window window;
  std::optional<std::vector<std::int64_t>> q_lengths, kv_lengths;
  /// By default 1 / sqrt(size).
  std::optional<double> scale;
  Dropout dropout;
  /// In place of the lengths above, like `RnnInputs::lengths_array`.
  ConstTensor q_lengths_array{}, kv_lengths_array{};
  /// [batch, length]: integers on the device of `q`. A query sees only keys whose number equals its
  /// own. There must be as many keys as queries.
  ConstTensor segments{};
};

struct AttentionGradients {
  Tensor q, k, v;
};

/// Checks the inputs, and gives the shape of the output.
UNSPOOL_API Dims attention_shape(const AttentionInputs& inputs);

/// The same on every device. The rows are the batch times the heads times the queries.
UNSPOOL_API TapeSize attention_tape_size(DType dtype);

/// Outputs, here and below, are dense in their last dimension and may order the others freely.
UNSPOOL_API void attention_forward(const AttentionInputs& inputs, const Tensor& output,
                                   const Context& context = {}, Tape* tape = nullptr);

/// `inputs` and `output` are those of the forward pass, and `incoming` is the output's gradient.
UNSPOOL_API void attention_backward(const AttentionInputs& inputs, const ConstTensor& output,
                                    const ConstTensor& incoming,
                                    const AttentionGradients& gradients, Tape& tape,
                                    const Context& context = {});

}  // namespace unspool
