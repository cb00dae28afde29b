// The RNN calls of cuDNN 8 and 9.
#include "cudnn/rnn_api.h"

namespace unspool::cudnn {
namespace {

cudnnMathType_t math_of(const RnnProblem& p) {
  if (size_of(p.dtype) == 2) return CUDNN_TENSOR_OP_MATH;
  // From Ampere on, the default math is TF32.
  return p.dtype == DType::float32 && !p.tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

cudnnForwardMode_t mode_of(const Batch& batch) {
  return batch.stack.problem.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

void describe(const RnnDescriptor& rnn, const Stack& stack, cudnnRNNAlgo_t algorithm,
              const DropoutDescriptor& dropout) {
  const RnnProblem& p = stack.problem;
  UNSPOOL_CUDNN(cudnnSetRNNDescriptor_v8, rnn, algorithm, stack.cell(), stack.bias(),
                stack.direction(), CUDNN_LINEAR_INPUT, data_type(p.dtype), stack.accumulator(),
                math_of(p), static_cast<int>(stack.input()), static_cast<int>(p.hidden),
                static_cast<int>(p.state()), static_cast<int>(stack.layers), dropout,
                CUDNN_RNN_PADDED_IO_DISABLED);
}

class RnnV8 final : public RnnApi {
 public:
  RnnV8(cudnnHandle_t handle, const Stack& stack, cudnnRNNAlgo_t algorithm, int batch) {
    UNSPOOL_CUDNN(cudnnSetDropoutDescriptor, no_dropout_, handle, 0.f, nullptr, 0, 0);
    describe(rnn_, stack, algorithm, no_dropout_);
    if (algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC) {
      UNSPOOL_CUDNN(cudnnBuildRNNDynamic, handle, rnn_, batch);
    }
    UNSPOOL_CUDNN(cudnnGetRNNWeightSpaceSize, handle, rnn_, &weight_bytes_);
  }

  std::size_t weight_bytes() const override { return weight_bytes_; }

  void* locate(cudnnHandle_t handle, void* space, int slot, int gate, bool bias) const override {
    const TensorDescriptor matrix_shape, bias_shape;
    void *matrix = nullptr, *vector = nullptr;
    UNSPOOL_CUDNN(cudnnGetRNNWeightParams, handle, rnn_, slot, weight_bytes_, space, gate,
                  matrix_shape, &matrix, bias_shape, &vector);
    return bias ? vector : matrix;
  }

  Spaces measure(cudnnHandle_t handle, const Batch& batch) const override {
    Spaces spaces;
    UNSPOOL_CUDNN(cudnnGetRNNTempSpaceSizes, handle, rnn_, mode_of(batch), batch.x,
                  &spaces.work.bytes, &spaces.reserve.bytes);
    return spaces;
  }

  void forward(cudnnHandle_t handle, const Batch& batch, const void* weights, Flow<const void> in,
               Flow<void> out, Spaces spaces) const override {
    UNSPOOL_CUDNN_TRACED(batch, cudnnRNNForward, handle, rnn_, mode_of(batch), batch.lengths_on_gpu,
                         batch.x, in.sequence, batch.y, out.sequence, batch.h, in.h, out.h, batch.c,
                         in.c, out.c, weight_bytes_, weights, spaces.work.bytes, spaces.work.data,
                         spaces.reserve.bytes, spaces.reserve.data);
  }

  void backward_data(cudnnHandle_t handle, const Batch& batch, const void* weights,
                     Flow<const void> in, const void* y, Flow<const void> incoming,
                     Flow<void> gradients, Spaces spaces) const override {
    UNSPOOL_CUDNN_TRACED(batch, cudnnRNNBackwardData_v8, handle, rnn_, batch.lengths_on_gpu,
                         batch.y, y, incoming.sequence, batch.x, gradients.sequence, batch.h, in.h,
                         incoming.h, gradients.h, batch.c, in.c, incoming.c, gradients.c,
                         weight_bytes_, weights, spaces.work.bytes, spaces.work.data,
                         spaces.reserve.bytes, spaces.reserve.data);
  }

  void backward_weights(cudnnHandle_t handle, const Batch& batch, Flow<const void> in,
                        const void* y, void* gradients, Spaces spaces) const override {
    UNSPOOL_CUDNN_TRACED(batch, cudnnRNNBackwardWeights_v8, handle, rnn_, CUDNN_WGRAD_MODE_ADD,
                         batch.lengths_on_gpu, batch.x, in.sequence, batch.h, in.h, batch.y, y,
                         weight_bytes_, gradients, spaces.work.bytes, spaces.work.data,
                         spaces.reserve.bytes, spaces.reserve.data);
  }

 private:
  DropoutDescriptor no_dropout_;
  RnnDescriptor rnn_;
  std::size_t weight_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RnnApi> RnnApi::make(cudnnHandle_t handle, const Stack& stack,
                                     cudnnRNNAlgo_t algorithm, int batch) {
  return std::make_unique<RnnV8>(handle, stack, algorithm, batch);
}

void RnnApi::check_descriptors(const Stack& stack, cudnnRNNAlgo_t algorithm) {
  describe({}, stack, algorithm, {});
}

}  // namespace unspool::cudnn
