#include "convolution/convolution.h"

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <stdexcept>

namespace convolution {
namespace {

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
using Owned = std::unique_ptr<T, cudnnStatus_t (*)(T*)>;
using Memory = std::unique_ptr<void, cudaError_t (*)(void*)>;

template <class T>
Owned<T> make(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* object = nullptr;
  check(create(&object));
  return {object, destroy};
}

auto describe(Shape s) {
  auto tensor = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, s[0], s[1],
                                   s[2], s[3]));
  return tensor;
}

struct Problem {
  Problem(Shape image_shape, Shape filter_shape) : image(describe(image_shape)) {
    check(cudnnSetFilterNdDescriptor(filters.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 4,
                                     filter_shape.data()));
    check(cudnnSetConvolution2dDescriptor(operation.get(), 0, 0, 1, 1, 1, 1,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    check(cudnnGetConvolutionNdForwardOutputDim(operation.get(), image.get(), filters.get(), 4,
                                                output.data()));
  }

  Owned<cudnnTensorStruct> image;
  Owned<cudnnFilterStruct> filters =
      make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionStruct> operation =
      make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  Shape output{};
};

std::size_t bytes(const Tensor& tensor) { return tensor.values.size() * sizeof(float); }

Memory allocate(std::size_t size) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, size));
  return {memory, cudaFree};
}

Memory upload(const Tensor& tensor) {
  auto memory = allocate(bytes(tensor));
  check(cudaMemcpy(memory.get(), tensor.values.data(), bytes(tensor), cudaMemcpyHostToDevice));
  return memory;
}

}  // namespace

std::string cudnn_version() {
  int major = 0, minor = 0, patch = 0;
  check(cudnnGetProperty(MAJOR_VERSION, &major));
  check(cudnnGetProperty(MINOR_VERSION, &minor));
  check(cudnnGetProperty(PATCH_LEVEL, &patch));
  const std::string version =
      std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch);
  if (major != CUDNN_MAJOR || minor < CUDNN_MINOR) {
    throw std::runtime_error("cuDNN " + version + " cannot serve a build for " +
                             std::to_string(CUDNN_MAJOR) + "." + std::to_string(CUDNN_MINOR));
  }
  return version;
}

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

Shape output_shape(Shape image, Shape filters) { return Problem(image, filters).output; }

Tensor convolve(const Tensor& image, const Tensor& filters) {
  const auto handle = make(cudnnCreate, cudnnDestroy);
  const Problem problem(image.shape, filters.shape);
  Tensor output(problem.output);
  const auto result = describe(output.shape);
  const auto algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  std::size_t room = 0;
  check(cudnnGetConvolutionForwardWorkspaceSize(handle.get(), problem.image.get(),
                                                problem.filters.get(), problem.operation.get(),
                                                result.get(), algorithm, &room));
  const auto x = upload(image), w = upload(filters), y = allocate(bytes(output));
  const auto workspace = allocate(room);
  const float one = 1, zero = 0;
  check(cudnnConvolutionForward(handle.get(), &one, problem.image.get(), x.get(),
                                problem.filters.get(), w.get(), problem.operation.get(), algorithm,
                                workspace.get(), room, &zero, result.get(), y.get()));
  check(cudaMemcpy(output.values.data(), y.get(), bytes(output), cudaMemcpyDeviceToHost));
  return output;
}

}  // namespace convolution
