// cuDNN's RNN calls, the same for both generations. rnn_v7.cpp or rnn_v8.cpp implements it.
#pragma once

#include <memory>
#include <string_view>

#include "cudnn/descriptors.h"
#include "engine/recurrent.h"
#include "engine/trace.h"

namespace unspool::cudnn {

/// By their value in `cudnnRNNAlgo_t`.
inline const std::vector<std::string_view> rnn_algorithms = {"standard", "persist_static",
                                                             "persist_dynamic",
#if CUDNN_VERSION >= 8100
                                                             "persist_static_small_h"
#endif
};

/// Layers that cuDNN runs in one call.
struct Stack {
  const RnnProblem& problem;
  Index first, layers;

  Index input() const { return problem.input_of(first); }
  Index first_slot() const { return first * problem.directions; }
  Index slots() const { return layers * problem.directions; }

  cudnnRNNMode_t cell() const {
    return problem.cell == Cell::lstm   ? CUDNN_LSTM
           : problem.cell == Cell::gru  ? CUDNN_GRU
           : problem.cell == Cell::tanh ? CUDNN_RNN_TANH
                                        : CUDNN_RNN_RELU;
  }
  cudnnDirectionMode_t direction() const {
    return problem.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL;
  }
  cudnnRNNBiasMode_t bias() const {
    return problem.bias ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_NO_BIAS;
  }
  cudnnDataType_t accumulator() const {
    return problem.dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }
};

/// The shapes of one call on a stack.
struct Batch {
  Batch(const Stack& stack, cudnnRNNAlgo_t algorithm, const std::vector<int>& lengths,
        const std::int32_t* lengths_on_gpu, Stream stream)
      : stack(stack),
        algorithm(algorithm),
        stream(stream),
        steps(lengths.front()),
        size(static_cast<int>(lengths.size())),
        lengths_on_gpu(lengths_on_gpu),
        x(stack.problem.dtype, lengths, stack.input()),
        y(stack.problem.dtype, lengths, stack.problem.output()),
        h(stack.problem.dtype, stack.slots(), size, stack.problem.state()),
        c(stack.problem.dtype, stack.slots(), size, stack.problem.hidden) {}

  Span span(std::string_view function) const {
    return {function, "cudnn", rnn_algorithms[algorithm], stack.problem, stream};
  }

  Stack stack;
  cudnnRNNAlgo_t algorithm;
  Stream stream;
  int steps, size;
  const std::int32_t* lengths_on_gpu;
  SequencesDescriptor x, y;
  TensorDescriptor h, c;
};

/// A call that computes on `batch`, and so shows in a trace.
#define UNSPOOL_CUDNN_TRACED(batch, name, ...) \
  ((batch).span(#name), UNSPOOL_CUDNN(name, __VA_ARGS__))

struct Space {
  void* data = nullptr;
  std::size_t bytes = 0;
};

struct Spaces {
  Space work, reserve;
};

/// A sequence and its states. A null state is zero if read, and not wanted if written.
template <class Void>
struct Flow {
  Void *sequence, *h, *c;
};

class RnnApi {
 public:
  /// `batch` matters to `persist_dynamic` alone, which compiles its kernels here.
  static std::unique_ptr<RnnApi> make(cudnnHandle_t handle, const Stack& stack,
                                      cudnnRNNAlgo_t algorithm, int batch);
  virtual ~RnnApi() = default;

  /// Sets those of `make`'s descriptors that need no handle, and throws if cuDNN refuses one.
  static void check_descriptors(const Stack& stack, cudnnRNNAlgo_t algorithm);

  virtual std::size_t weight_bytes() const = 0;

  /// The address within `space` of one gate's matrix or bias. Gates count through the input
  /// side, then the recurrent side, then the projection.
  virtual void* locate(cudnnHandle_t handle, void* space, int slot, int gate, bool bias) const = 0;

  /// Fills in the sizes. The reserve is for training only.
  virtual Spaces measure(cudnnHandle_t handle, const Batch& batch) const = 0;

  virtual void forward(cudnnHandle_t handle, const Batch& batch, const void* weights,
                       Flow<const void> in, Flow<void> out, Spaces spaces) const = 0;

  virtual void backward_data(cudnnHandle_t handle, const Batch& batch, const void* weights,
                             Flow<const void> in, const void* y, Flow<const void> incoming,
                             Flow<void> gradients, Spaces spaces) const = 0;

  /// Adds to `gradients`. It follows `backward_data`, whose spaces it reads.
  virtual void backward_weights(cudnnHandle_t handle, const Batch& batch, Flow<const void> in,
                                const void* y, void* gradients, Spaces spaces) const = 0;
};

}  // namespace unspool::cudnn
