// 7.6's RNN calls. Its descriptor is filled in over several calls, and learns the input's size
// and type only from the tensors, so the real one is set up when the weights are measured.
#include <algorithm>
#include <vector>

#include "front.h"

struct cudnnPersistentRNNPlan {
  int batch;
};

struct cudnnRNNStruct {
  cudnnRNNDescriptor_t real = nullptr;
  shim::Network network;
  cudnnPersistentRNNPlan_t plan = nullptr;
};

namespace {

using shim::translate;

struct Shape {
  cudnnDataType_t type;
  int rank, sizes[3], strides[3];

  explicit Shape(cudnnTensorDescriptor_t tensor) {
    PASS_ON(cudnnGetTensorNdDescriptor, tensor, 3, &type, &rank, sizes, strides);
  }
};

size_t bytes_of(cudnnFilterDescriptor_t weights) {
  size_t bytes = 0;
  PASS_ON(cudnnGetFilterSizeInBytes, weights, &bytes);
  return bytes;
}

template <class... Reserved>
bool all_null(Reserved... reserved) {
  return (... && !reserved);
}

cudnnStatus_t locate(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, int slot,
                     cudnnFilterDescriptor_t shape, const void* weights, int gate, void** address,
                     bool bias) {
  void* other = nullptr;
  return translate(shim::locate(handle, rnn->real, slot, bytes_of(shape), weights, gate,
                                bias ? &other : address, bias ? address : &other));
}

/// 7.6 has one size of workspace for both modes.
cudnnStatus_t measure(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, int steps,
                      const cudnnTensorDescriptor_t* inputs, size_t* work, size_t* reserve) {
  const Shape first(inputs[0]), last(inputs[steps - 1]);
  if (last.sizes[1] != rnn->network.input) return CUDNN_STATUS_BAD_PARAM;
  const std::vector<int> lengths(first.sizes[0], steps);
  cudnnRNNDataDescriptor_t x;
  cudnnCreateRNNDataDescriptor(&x);
  cudnnSetRNNDataDescriptor(x, first.type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, steps,
                            first.sizes[0], first.sizes[1], lengths.data(), nullptr);
  size_t inference = 0, training = 0;
  int status = shim::measure(handle, rnn->real, false, x, &inference, reserve);
  if (status == 0) status = shim::measure(handle, rnn->real, true, x, &training, reserve);
  cudnnDestroyRNNDataDescriptor(x);
  *work = std::max(inference, training);
  return translate(status);
}

}  // namespace

using Data = cudnnRNNDataDescriptor_t;
using State = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Rnn = cudnnRNNDescriptor_t;

extern "C" {

cudnnStatus_t cudnnCreateRNNDescriptor(Rnn* rnn) {
  *rnn = new cudnnRNNStruct;
  return PASS_ON(cudnnCreateRNNDescriptor, &(*rnn)->real);
}

cudnnStatus_t cudnnDestroyRNNDescriptor(Rnn rnn) {
  const cudnnStatus_t status = PASS_ON(cudnnDestroyRNNDescriptor, rnn->real);
  delete rnn;
  return status;
}

cudnnStatus_t cudnnSetRNNDescriptor_v6(cudnnHandle_t, Rnn rnn, int hidden, int layers,
                                       cudnnDropoutDescriptor_t dropout, cudnnRNNInputMode_t input,
                                       cudnnDirectionMode_t direction, cudnnRNNMode_t cell,
                                       cudnnRNNAlgo_t algorithm, cudnnDataType_t precision) {
  if (input != CUDNN_LINEAR_INPUT) return CUDNN_STATUS_NOT_SUPPORTED;
  if (algorithm >= CUDNN_RNN_ALGO_COUNT) return CUDNN_STATUS_BAD_PARAM;
  // As in 7.6, this call resets what the later ones set.
  shim::Network& network = rnn->network = {};
  network.hidden = network.projection = hidden;
  network.layers = layers;
  network.dropout = dropout;
  network.direction = direction;
  network.cell = cell;
  network.algorithm = algorithm;
  network.precision = precision;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNMatrixMathType(Rnn rnn, cudnnMathType_t math) {
  rnn->network.tensor_ops = math != CUDNN_DEFAULT_MATH;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNBiasMode(Rnn rnn, cudnnRNNBiasMode_t bias) {
  rnn->network.bias = bias;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNProjectionLayers(cudnnHandle_t, Rnn rnn, int recurrent, int output) {
  rnn->network.projection = recurrent;
  return output == 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnCreatePersistentRNNPlan(Rnn, int batch, cudnnDataType_t,
                                           cudnnPersistentRNNPlan_t* plan) {
  *plan = new cudnnPersistentRNNPlan{batch};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetPersistentRNNPlan(Rnn rnn, cudnnPersistentRNNPlan_t plan) {
  rnn->plan = plan;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyPersistentRNNPlan(cudnnPersistentRNNPlan_t plan) {
  delete plan;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNParamsSize(cudnnHandle_t handle, Rnn rnn, State x, size_t* bytes,
                                    cudnnDataType_t type) {
  rnn->network.input = Shape(x).sizes[1];
  rnn->network.type = type;
  int status = shim::configure(rnn->real, rnn->network);
  if (status == 0 && rnn->plan) status = shim::compile(handle, rnn->real, rnn->plan->batch);
  if (status == 0) status = shim::weight_bytes(handle, rnn->real, bytes);
  return translate(status);
}

cudnnStatus_t cudnnGetRNNLinLayerMatrixParams(cudnnHandle_t handle, Rnn rnn, int slot, State,
                                              Filter shape, const void* weights, int gate, Filter,
                                              void** address) {
  return locate(handle, rnn, slot, shape, weights, gate, address, false);
}

cudnnStatus_t cudnnGetRNNLinLayerBiasParams(cudnnHandle_t handle, Rnn rnn, int slot, State,
                                            Filter shape, const void* weights, int gate, Filter,
                                            void** address) {
  return locate(handle, rnn, slot, shape, weights, gate, address, true);
}

cudnnStatus_t cudnnGetRNNWorkspaceSize(cudnnHandle_t handle, Rnn rnn, int steps,
                                       const State* inputs, size_t* bytes) {
  size_t reserve = 0;
  return measure(handle, rnn, steps, inputs, bytes, &reserve);
}

cudnnStatus_t cudnnGetRNNTrainingReserveSize(cudnnHandle_t handle, Rnn rnn, int steps,
                                             const State* inputs, size_t* bytes) {
  size_t work = 0;
  return measure(handle, rnn, steps, inputs, &work, bytes);
}

cudnnStatus_t cudnnRNNForwardTrainingEx(cudnnHandle_t handle, Rnn rnn, Data x_shape, const void* x,
                                        State h_shape, const void* hx, State c_shape,
                                        const void* cx, Filter w_shape, const void* w, Data y_shape,
                                        void* y, State hy_shape, void* hy, State cy_shape, void* cy,
                                        Data r0, const void* r1, Data r2, void* r3, Data r4,
                                        void* r5, Data r6, void* r7, void* work, size_t work_bytes,
                                        void* reserve, size_t reserve_bytes) {
  if (!all_null(r0, r1, r2, r3, r4, r5, r6, r7) || hy_shape != h_shape || cy_shape != c_shape) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return translate(shim::forward({handle, rnn->real, x_shape, y_shape, h_shape, c_shape,
                                  bytes_of(w_shape), work, work_bytes, reserve, reserve_bytes},
                                 w, {x, hx, cx}, {y, hy, cy}));
}

cudnnStatus_t cudnnRNNForwardInferenceEx(cudnnHandle_t handle, Rnn rnn, Data x_shape, const void* x,
                                         State h_shape, const void* hx, State c_shape,
                                         const void* cx, Filter w_shape, const void* w,
                                         Data y_shape, void* y, State hy_shape, void* hy,
                                         State cy_shape, void* cy, Data r0, const void* r1, Data r2,
                                         void* r3, Data r4, void* r5, Data r6, void* r7, void* work,
                                         size_t work_bytes) {
  return cudnnRNNForwardTrainingEx(handle, rnn, x_shape, x, h_shape, hx, c_shape, cx, w_shape, w,
                                   y_shape, y, hy_shape, hy, cy_shape, cy, r0, r1, r2, r3, r4, r5,
                                   r6, r7, work, work_bytes, nullptr, 0);
}

cudnnStatus_t cudnnRNNBackwardDataEx(cudnnHandle_t handle, Rnn rnn, Data y_shape, const void* y,
                                     Data dy_shape, const void* dy, Data r0, const void* r1,
                                     State h_shape, const void* dhy, State c_shape, const void* dcy,
                                     Filter w_shape, const void* w, State hx_shape, const void* hx,
                                     State cx_shape, const void* cx, Data dx_shape, void* dx,
                                     State dhx_shape, void* dhx, State dcx_shape, void* dcx,
                                     Data r2, void* r3, void* work, size_t work_bytes,
                                     void* reserve, size_t reserve_bytes) {
  if (!all_null(r0, r1, r2, r3) || dy_shape != y_shape || hx_shape != h_shape ||
      dhx_shape != h_shape || cx_shape != c_shape || dcx_shape != c_shape) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return translate(
      shim::backward_data({handle, rnn->real, dx_shape, y_shape, h_shape, c_shape,
                           bytes_of(w_shape), work, work_bytes, reserve, reserve_bytes},
                          w, {nullptr, hx, cx}, y, {dy, dhy, dcy}, {dx, dhx, dcx}));
}

cudnnStatus_t cudnnRNNBackwardWeightsEx(cudnnHandle_t handle, Rnn rnn, Data x_shape, const void* x,
                                        State h_shape, const void* hx, Data y_shape, const void* y,
                                        void* work, size_t work_bytes, Filter w_shape, void* dw,
                                        void* reserve, size_t reserve_bytes) {
  return translate(
      shim::backward_weights({handle, rnn->real, x_shape, y_shape, h_shape, nullptr,
                              bytes_of(w_shape), work, work_bytes, reserve, reserve_bytes},
                             {x, hx, nullptr}, y, dw));
}

}  // extern "C"
