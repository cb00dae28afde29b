#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "unspool/context.h"
#include "unspool/tensor.h"

namespace unspool {

enum class Cell { relu, tanh, lstm, gru, layer_norm_lstm, layer_norm_gru };

/// One layer in one direction, with PyTorch's shapes and gate order (LSTM: i f g o, GRU: r z n).
/// The biases come together or not at all, and `weight_hr` is an LSTM's projection.
template <class T>
struct LayerOf {
  T weight_ih, weight_hh, bias_ih, bias_hh, weight_hr;
  /// Of a normalised cell: [gates * hidden] for its gates, and [hidden] for an LSTM's c.
  T gate_norm_weight{}, gate_norm_bias{}, cell_norm_weight{}, cell_norm_bias{};
};
using LayerWeights = LayerOf<ConstTensor>;
using LayerTensors = LayerOf<Tensor>;

/// Inputs may have any strides.
struct RnnInputs {
  Cell cell = Cell::lstm;
  /// [steps, batch, features], or [batch, steps, features] if `batch_first`.
  ConstTensor x;
  /// Layer 0, its reverse if `bidirectional`, layer 1, and so on.
  std::vector<LayerWeights> weights;
  bool bidirectional = false;
  bool batch_first = false;
  /// [layers * directions, batch, size]; zeros if left out.
  ConstTensor h0, c0;
  /// Steps in each sequence, in any order, zero included.
  std::optional<std::vector<std::int64_t>> lengths;
  /// Applied to the output of every layer but the last.
  Dropout dropout;
  /// Of any type, with the first two axes of `x`, on its device or the CPU. A sequence starts
  /// afresh from a zero state at each step whose mark is not zero, and neither direction carries a
  /// state or a gradient across.
  ConstTensor resets{};
  /// In place of `lengths`: integers on the device of `x` or the CPU. On a GPU they are not
  /// checked, and one out of range counts as the nearest within it.
  ConstTensor lengths_array{};
  /// What a normalised cell adds to each variance.
  double epsilon = 1e-5;
};

/// The outputs, or their shapes or gradients. Only an LSTM has `c`.
template <class T>
struct RnnResults {
  T y, h, c;
};

/// Where a backward pass writes, all row-major. Leave out those that are not wanted.
struct RnnGradients {
  Tensor x, h0, c0;
  std::vector<LayerTensors> weights;
};

/// Checks the inputs, and gives the shapes of the outputs.
UNSPOOL_API RnnResults<Dims> rnn_shapes(const RnnInputs& inputs);

/// The sizes of a network, without its data.
struct RnnSizes {
  Cell cell = Cell::lstm;
  DType dtype = DType::float32;
  std::int64_t hidden = 0, projection = 0, layers = 1;
  bool bidirectional = false;
};

/// The same on every device. The rows are the steps times the batch.
UNSPOOL_API TapeSize rnn_tape_size(const RnnSizes& network);

/// Writes the outputs, which are row-major. With a tape, prepares for `rnn_backward`.
UNSPOOL_API void rnn_forward(const RnnInputs& inputs, const RnnResults<Tensor>& outputs,
                             const Context& context = {}, Tape* tape = nullptr);

/// `inputs` and `y` are those of the forward pass. A gradient left out of `incoming` is zero.
UNSPOOL_API void rnn_backward(const RnnInputs& inputs, const ConstTensor& y,
                              const RnnResults<ConstTensor>& incoming,
                              const RnnGradients& gradients, Tape& tape,
                              const Context& context = {});

/// Elements in a buffer that holds all of `weights`.
UNSPOOL_API std::int64_t packed_size(const std::vector<LayerWeights>& weights);

/// Views into `buffer`, shaped like `weights` and laid out so that no engine has to gather them.
/// Serves for gradients too.
UNSPOOL_API std::vector<LayerTensors> packed_views(const std::vector<LayerWeights>& weights,
                                                   const Tensor& buffer);

/// Copies `weights` to their `packed_views`, and returns those.
UNSPOOL_API std::vector<LayerWeights> pack(const std::vector<LayerWeights>& weights,
                                           const Tensor& buffer, Stream stream = {});

}  // namespace unspool
