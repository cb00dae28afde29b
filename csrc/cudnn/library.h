// The open cuDNN: one typed table of every function that the engine calls.
#pragma once

#include <cudnn.h>

#include "cudnn/loader.h"

// clang-format off
#define UNSPOOL_CUDNN_COMMON(X) \
  X(cudnnGetVersion) X(cudnnGetCudartVersion) X(cudnnGetErrorString) \
  X(cudnnCreate) X(cudnnSetStream) X(cudnnGetStream) \
  X(cudnnCreateTensorDescriptor) X(cudnnDestroyTensorDescriptor) \
  X(cudnnSetTensorNdDescriptor) \
  X(cudnnCreateDropoutDescriptor) X(cudnnDestroyDropoutDescriptor) X(cudnnSetDropoutDescriptor) \
  X(cudnnCreateRNNDescriptor) X(cudnnDestroyRNNDescriptor) \
  X(cudnnCreateRNNDataDescriptor) X(cudnnDestroyRNNDataDescriptor) X(cudnnSetRNNDataDescriptor)

#if CUDNN_MAJOR < 8
#define UNSPOOL_CUDNN_RNN(X) \
  X(cudnnCreateFilterDescriptor) X(cudnnDestroyFilterDescriptor) X(cudnnSetFilterNdDescriptor) \
  X(cudnnSetRNNDescriptor_v6) X(cudnnSetRNNMatrixMathType) X(cudnnSetRNNBiasMode) \
  X(cudnnSetRNNProjectionLayers) X(cudnnCreatePersistentRNNPlan) X(cudnnSetPersistentRNNPlan) \
  X(cudnnDestroyPersistentRNNPlan) X(cudnnGetRNNParamsSize) X(cudnnGetRNNLinLayerMatrixParams) \
  X(cudnnGetRNNLinLayerBiasParams) X(cudnnGetRNNWorkspaceSize) X(cudnnGetRNNTrainingReserveSize) \
  X(cudnnRNNForwardInferenceEx) X(cudnnRNNForwardTrainingEx) X(cudnnRNNBackwardDataEx) \
  X(cudnnRNNBackwardWeightsEx)
#else
#define UNSPOOL_CUDNN_RNN(X) \
  X(cudnnSetRNNDescriptor_v8) X(cudnnBuildRNNDynamic) X(cudnnGetRNNWeightSpaceSize) \
  X(cudnnGetRNNWeightParams) X(cudnnGetRNNTempSpaceSizes) X(cudnnRNNForward) \
  X(cudnnRNNBackwardData_v8) X(cudnnRNNBackwardWeights_v8) \
  X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
  X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
#endif

#if CUDNN_VERSION >= 92300
#define UNSPOOL_CUDNN_RECENT(X) X(cudnnGetLastErrorString) X(cudnnGetExecutionPlanWorkspaceSize)
#elif CUDNN_MAJOR >= 9
#define UNSPOOL_CUDNN_RECENT(X) X(cudnnGetLastErrorString)
#else
#define UNSPOOL_CUDNN_RECENT(X)
#endif

#define UNSPOOL_CUDNN_FUNCTIONS(X) \
  UNSPOOL_CUDNN_COMMON(X) UNSPOOL_CUDNN_RNN(X) UNSPOOL_CUDNN_RECENT(X)
// clang-format on

namespace unspool::cudnn {

struct Library : Opened {
#define UNSPOOL_DECLARE(name) decltype(&::name) name = nullptr;
  UNSPOOL_CUDNN_FUNCTIONS(UNSPOOL_DECLARE)
#undef UNSPOOL_DECLARE

  std::optional<std::string> stand_in = {};
};

/// Opens cuDNN the first time. Throws `Unsupported`, with the same reason each time, if it cannot.
const Library& library();

/// Throws `Unsupported`, `OutOfMemory` or `Error`, naming `function`, unless the status is success.
void check(cudnnStatus_t status, const char* function);

}  // namespace unspool::cudnn

#define UNSPOOL_CUDNN(name, ...) \
  ::unspool::cudnn::check(::unspool::cudnn::library().name(__VA_ARGS__), #name)
