// The RNN calls of cuDNN 7.6: the _v6 descriptor and the Ex calls.
#include "cudnn/rnn_api.h"

namespace unspool::cudnn {
namespace {

using FilterDescriptor = UNSPOOL_OWNED(Filter);

struct DestroyPlan {
  void operator()(cudnnPersistentRNNPlan_t plan) const {
    library().cudnnDestroyPersistentRNNPlan(plan);
  }
};

class RnnV7 final : public RnnApi {
 public:
  RnnV7(cudnnHandle_t handle, const Stack& stack, cudnnRNNAlgo_t algorithm, int batch)
      : one_input_(stack.problem.dtype, 1, stack.input(), 1) {
    const RnnProblem& p = stack.problem;
    const cudnnDataType_t type = data_type(p.dtype);
    UNSPOOL_CUDNN(cudnnSetDropoutDescriptor, no_dropout_, handle, 0.f, nullptr, 0, 0);
    UNSPOOL_CUDNN(cudnnSetRNNDescriptor_v6, handle, rnn_, static_cast<int>(p.hidden),
                  static_cast<int>(stack.layers), no_dropout_, CUDNN_LINEAR_INPUT,
                  stack.direction(), stack.cell(), algorithm, stack.accumulator());
    UNSPOOL_CUDNN(cudnnSetRNNMatrixMathType, rnn_,
                  p.dtype == DType::float16 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH);
    if (!p.bias) UNSPOOL_CUDNN(cudnnSetRNNBiasMode, rnn_, stack.bias());
    if (p.projection) {
      UNSPOOL_CUDNN(cudnnSetRNNProjectionLayers, handle, rnn_, static_cast<int>(p.projection), 0);
    }
    if (algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC) {
      cudnnPersistentRNNPlan_t plan = nullptr;
      UNSPOOL_CUDNN(cudnnCreatePersistentRNNPlan, rnn_, batch, type, &plan);
      plan_.reset(plan);
      UNSPOOL_CUDNN(cudnnSetPersistentRNNPlan, rnn_, plan);
    }
    UNSPOOL_CUDNN(cudnnGetRNNParamsSize, handle, rnn_, one_input_, &weight_bytes_, type);
    const int shape[] = {static_cast<int>(weight_bytes_ / size_of(p.dtype)), 1, 1};
    UNSPOOL_CUDNN(cudnnSetFilterNdDescriptor, weights_, type, CUDNN_TENSOR_NCHW, 3, shape);
  }

  std::size_t weight_bytes() const override { return weight_bytes_; }

  void* locate(cudnnHandle_t handle, void* space, int slot, int gate, bool bias) const override {
    const FilterDescriptor shape;
    void* address = nullptr;
    if (bias) {
      UNSPOOL_CUDNN(cudnnGetRNNLinLayerBiasParams, handle, rnn_, slot, one_input_, weights_, space,
                    gate, shape, &address);
    } else {
      UNSPOOL_CUDNN(cudnnGetRNNLinLayerMatrixParams, handle, rnn_, slot, one_input_, weights_,
                    space, gate, shape, &address);
    }
    return address;
  }

  /// These calls take a descriptor for each step; the whole batch at every step is the bound.
  Spaces measure(cudnnHandle_t handle, const Batch& batch) const override {
    const TensorDescriptor step(batch.stack.problem.dtype, batch.size, batch.stack.input(), 1);
    const std::vector<cudnnTensorDescriptor_t> steps(batch.steps, step);
    Spaces spaces;
    UNSPOOL_CUDNN(cudnnGetRNNWorkspaceSize, handle, rnn_, batch.steps, steps.data(),
                  &spaces.work.bytes);
    if (batch.stack.problem.training) {
      UNSPOOL_CUDNN(cudnnGetRNNTrainingReserveSize, handle, rnn_, batch.steps, steps.data(),
                    &spaces.reserve.bytes);
    }
    return spaces;
  }

  void forward(cudnnHandle_t handle, const Batch& batch, const void* weights, Flow<const void> in,
               Flow<void> out, Spaces spaces) const override {
    constexpr auto unused = nullptr;
    if (batch.stack.problem.training) {
      UNSPOOL_CUDNN_TRACED(batch, cudnnRNNForwardTrainingEx, handle, rnn_, batch.x, in.sequence,
                           batch.h, in.h, batch.c, in.c, weights_, weights, batch.y, out.sequence,
                           batch.h, out.h, batch.c, out.c, unused, unused, unused, unused, unused,
                           unused, unused, unused, spaces.work.data, spaces.work.bytes,
                           spaces.reserve.data, spaces.reserve.bytes);
    } else {
      UNSPOOL_CUDNN_TRACED(batch, cudnnRNNForwardInferenceEx, handle, rnn_, batch.x, in.sequence,
                           batch.h, in.h, batch.c, in.c, weights_, weights, batch.y, out.sequence,
                           batch.h, out.h, batch.c, out.c, unused, unused, unused, unused, unused,
                           unused, unused, unused, spaces.work.data, spaces.work.bytes);
    }
  }

  void backward_data(cudnnHandle_t handle, const Batch& batch, const void* weights,
                     Flow<const void> in, const void* y, Flow<const void> incoming,
                     Flow<void> gradients, Spaces spaces) const override {
    constexpr auto unused = nullptr;
    UNSPOOL_CUDNN_TRACED(
        batch, cudnnRNNBackwardDataEx, handle, rnn_, batch.y, y, batch.y, incoming.sequence, unused,
        unused, batch.h, incoming.h, batch.c, incoming.c, weights_, weights, batch.h, in.h, batch.c,
        in.c, batch.x, gradients.sequence, batch.h, gradients.h, batch.c, gradients.c, unused,
        unused, spaces.work.data, spaces.work.bytes, spaces.reserve.data, spaces.reserve.bytes);
  }

  void backward_weights(cudnnHandle_t handle, const Batch& batch, Flow<const void> in,
                        const void* y, void* gradients, Spaces spaces) const override {
    UNSPOOL_CUDNN_TRACED(batch, cudnnRNNBackwardWeightsEx, handle, rnn_, batch.x, in.sequence,
                         batch.h, in.h, batch.y, y, spaces.work.data, spaces.work.bytes, weights_,
                         gradients, spaces.reserve.data, spaces.reserve.bytes);
  }

 private:
  DropoutDescriptor no_dropout_;
  std::unique_ptr<cudnnPersistentRNNPlan, DestroyPlan> plan_;
  RnnDescriptor rnn_;
  TensorDescriptor one_input_;
  FilterDescriptor weights_;
  std::size_t weight_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RnnApi> RnnApi::make(cudnnHandle_t handle, const Stack& stack,
                                     cudnnRNNAlgo_t algorithm, int batch) {
  return std::make_unique<RnnV7>(handle, stack, algorithm, batch);
}

// The network's own descriptor needs a handle in this generation.
void RnnApi::check_descriptors(const Stack& stack, cudnnRNNAlgo_t) {
  const TensorDescriptor one_input(stack.problem.dtype, 1, stack.input(), 1);
}

}  // namespace unspool::cudnn
