// The functions that cudnn-frontend links against, private to this library.
//
// They lead to our own table, so the frontend reaches the cuDNN that the loader checked. The
// frontend's dynamic loading would do that too, but it also needs a shared libcudart.
#include <nvrtc.h>

#include "cudnn/library.h"

using unspool::cudnn::library;

extern "C" {

size_t cudnnGetVersion() { return library().cudnnGetVersion(); }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return library().cudnnGetErrorString(status);
}

#if CUDNN_MAJOR >= 9
void cudnnGetLastErrorString(char* message, size_t size) {
  library().cudnnGetLastErrorString(message, size);
}
#endif

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return library().cudnnGetStream(handle, stream);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return library().cudnnBackendCreateDescriptor(type, descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return library().cudnnBackendDestroyDescriptor(descriptor);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return library().cudnnBackendFinalize(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  return library().cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity,
                                       int64_t* count, void* values) {
  return library().cudnnBackendGetAttribute(descriptor, name, type, capacity, count, values);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t operands) {
  return library().cudnnBackendExecute(handle, plan, operands);
}

#if CUDNN_VERSION >= 92300
cudnnStatus_t cudnnGetExecutionPlanWorkspaceSize(cudnnHandle_t handle,
                                                 cudnnBackendDescriptor_t plan,
                                                 cudnnBackendDescriptor_t operands, size_t* bytes) {
  return library().cudnnGetExecutionPlanWorkspaceSize(handle, plan, operands, bytes);
}
#endif

// The frontend calls NVRTC only for kernels of its own, under a heuristic mode that we never ask
// for. Declining here keeps NVRTC out of what the library needs in order to load.
constexpr nvrtcResult declined = NVRTC_ERROR_INTERNAL_ERROR;

nvrtcResult nvrtcCreateProgram(nvrtcProgram*, const char*, const char*, int, const char* const*,
                               const char* const*) {
  return declined;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram*) { return declined; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return declined; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram, size_t*) { return declined; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram, char*) { return declined; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t*) { return declined; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char*) { return declined; }

}  // extern "C"
