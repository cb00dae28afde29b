// The functions that 7.6 and 9 have alike.
#include "front.h"

#define LIFECYCLE(Kind)                                                       \
  cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t* d) { \
    return PASS_ON(cudnnCreate##Kind##Descriptor, d);                         \
  }                                                                           \
  cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t d) { \
    return PASS_ON(cudnnDestroy##Kind##Descriptor, d);                        \
  }

extern "C" {

const char* unspoolStandIn() { return shim::description(); }

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return 10020; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM       ? "CUDNN_STATUS_BAD_PARAM"
         : status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                                : "another status of the stand-in";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return PASS_ON(cudnnCreate, handle); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return PASS_ON(cudnnSetStream, handle, stream);
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return PASS_ON(cudnnGetStream, handle, stream);
}

LIFECYCLE(Tensor)
LIFECYCLE(Filter)
LIFECYCLE(Dropout)
LIFECYCLE(RNNData)

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int shape[], const int strides[]) {
  return PASS_ON(cudnnSetTensorNdDescriptor, tensor, type, rank, shape, strides);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int shape[]) {
  return PASS_ON(cudnnSetFilterNdDescriptor, filter, type, format, rank, shape);
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle,
                                        float probability, void* states, size_t bytes,
                                        unsigned long long seed) {
  return PASS_ON(cudnnSetDropoutDescriptor, dropout, handle, probability, states, bytes, seed);
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int batch,
                                        int features, const int lengths[], void* fill) {
  return PASS_ON(cudnnSetRNNDataDescriptor, data, type, layout, steps, batch, features, lengths,
                 fill);
}

}  // extern "C"
