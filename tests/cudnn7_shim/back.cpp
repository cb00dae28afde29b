// The half that calls the real cuDNN 9.
#include <cudnn.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "bridge.h"

#define REAL(name) reinterpret_cast<decltype(&::name)>(real(#name))

namespace shim {
namespace {

/// Converts to whichever handle or enumeration a parameter wants.
template <class From>
struct As {
  From value;
  template <class To>
  operator To() const {
    return static_cast<To>(value);
  }
};

template <class From>
As<From> as(From value) {
  return {value};
}

cudnnForwardMode_t mode(bool training) {
  return training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

}  // namespace

void* real(const char* name) {
  static void* library = dlopen(SHIM_REAL_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
  void* function = library ? dlsym(library, name) : nullptr;
  if (function) return function;
  std::fprintf(stderr, "the stand-in found no %s in %s\n", name, SHIM_REAL_LIBRARY);
  std::exit(2);
}

const char* description() {
  static const std::size_t version = REAL(cudnnGetVersion)();
  static const std::string text = "7.6's RNN calls on top of cuDNN " +
                                  std::to_string(version / 10000) + "." +
                                  std::to_string(version / 100 % 100);
  return text.c_str();
}

int configure(void* rnn, const Network& n) {
  // 7.6 has no TF32, so its default math is what 9 calls FMA.
  const cudnnMathType_t math = n.tensor_ops                 ? CUDNN_TENSOR_OP_MATH
                               : n.type == CUDNN_DATA_FLOAT ? CUDNN_FMA_MATH
                                                            : CUDNN_DEFAULT_MATH;
  return REAL(cudnnSetRNNDescriptor_v8)(as(rnn), as(n.algorithm), as(n.cell), as(n.bias),
                                        as(n.direction), CUDNN_LINEAR_INPUT, as(n.type),
                                        as(n.precision), math, n.input, n.hidden, n.projection,
                                        n.layers, as(n.dropout), CUDNN_RNN_PADDED_IO_DISABLED);
}

int compile(void* handle, void* rnn, int batch) {
  return REAL(cudnnBuildRNNDynamic)(as(handle), as(rnn), batch);
}

int weight_bytes(void* handle, void* rnn, std::size_t* bytes) {
  return REAL(cudnnGetRNNWeightSpaceSize)(as(handle), as(rnn), bytes);
}

int locate(void* handle, void* rnn, int slot, std::size_t bytes, const void* weights, int gate,
           void** matrix, void** bias) {
  cudnnTensorDescriptor_t shape;
  REAL(cudnnCreateTensorDescriptor)(&shape);
  const int status = REAL(cudnnGetRNNWeightParams)(as(handle), as(rnn), slot, bytes, weights, gate,
                                                   shape, matrix, shape, bias);
  REAL(cudnnDestroyTensorDescriptor)(shape);
  return status;
}

int measure(void* handle, void* rnn, bool training, void* x_shape, std::size_t* work,
            std::size_t* reserve) {
  return REAL(cudnnGetRNNTempSpaceSizes)(as(handle), as(rnn), mode(training), as(x_shape), work,
                                         reserve);
}

int forward(const Call& c, const void* weights, Flow<const void> in, Flow<void> out) {
  return REAL(cudnnRNNForward)(as(c.handle), as(c.rnn), mode(c.reserve), nullptr, as(c.x_shape),
                               in.sequence, as(c.y_shape), out.sequence, as(c.h_shape), in.h, out.h,
                               as(c.c_shape), in.c, out.c, c.weight_bytes, weights, c.work_bytes,
                               c.work, c.reserve_bytes, c.reserve);
}

int backward_data(const Call& c, const void* weights, Flow<const void> in, const void* y,
                  Flow<const void> incoming, Flow<void> gradients) {
  return REAL(cudnnRNNBackwardData_v8)(as(c.handle), as(c.rnn), nullptr, as(c.y_shape), y,
                                       incoming.sequence, as(c.x_shape), gradients.sequence,
                                       as(c.h_shape), in.h, incoming.h, gradients.h, as(c.c_shape),
                                       in.c, incoming.c, gradients.c, c.weight_bytes, weights,
                                       c.work_bytes, c.work, c.reserve_bytes, c.reserve);
}

int backward_weights(const Call& c, Flow<const void> in, const void* y, void* gradients) {
  return REAL(cudnnRNNBackwardWeights_v8)(as(c.handle), as(c.rnn), CUDNN_WGRAD_MODE_ADD, nullptr,
                                          as(c.x_shape), in.sequence, as(c.h_shape), in.h,
                                          as(c.y_shape), y, c.weight_bytes, gradients, c.work_bytes,
                                          c.work, c.reserve_bytes, c.reserve);
}

}  // namespace shim
