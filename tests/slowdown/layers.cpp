// Three convolutions on a GPU. ALGORITHM chooses cuDNN's algorithm for the second, and PAUSE adds
// seconds to each step.

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define CHECK(call) \
  if (const int status = call) std::exit((std::fprintf(stderr, "%s: %d\n", #call, status), 1))

namespace {

constexpr int kBatch = 32, kSide = 32, kSteps = 40;
constexpr size_t kBytes = 256 << 20;

double setting(const char* name, double otherwise) {
  return std::getenv(name) ? std::atof(std::getenv(name)) : otherwise;
}

struct Layer {
  Layer(int in, int out, int size, int number) : algorithm(cudnnConvolutionFwdAlgo_t(number)) {
    for (const auto& [tensor, channels] : {std::pair{&x, in}, {&y, out}}) {
      CHECK(cudnnCreateTensorDescriptor(tensor));
      CHECK(cudnnSetTensor4dDescriptor(*tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, kBatch,
                                       channels, kSide, kSide));
    }
    CHECK(cudnnCreateFilterDescriptor(&w));
    CHECK(cudnnSetFilter4dDescriptor(w, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, out, in, size, size));
    CHECK(cudnnCreateConvolutionDescriptor(&how));
    CHECK(cudnnSetConvolution2dDescriptor(how, size / 2, size / 2, 1, 1, 1, 1,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  }

  cudnnTensorDescriptor_t x, y;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t how;
  cudnnConvolutionFwdAlgo_t algorithm;
};

}  // namespace

int main() {
  const int usual = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  const Layer layers[] = {
      {64, 128, 3, usual}, {128, 256, 3, int(setting("ALGORITHM", usual))}, {256, 256, 3, usual}};
  cudnnHandle_t handle;
  CHECK(cudnnCreate(&handle));
  void *x, *w, *y, *workspace;
  for (void** each : {&x, &w, &y, &workspace}) {
    CHECK(cudaMalloc(each, kBytes));
    CHECK(cudaMemset(*each, 0, kBytes));
  }
  const float one = 1, zero = 0;
  std::vector<std::chrono::duration<double>> times;
  for (int step = 0; step < kSteps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(std::chrono::duration<double>(setting("PAUSE", 0)));
    for (const Layer& each : layers) {
      CHECK(cudnnConvolutionForward(handle, &one, each.x, x, each.w, w, each.how, each.algorithm,
                                    workspace, kBytes, &zero, each.y, y));
    }
    CHECK(cudaDeviceSynchronize());
    times.push_back(std::chrono::steady_clock::now() - start);
  }
  std::sort(times.begin(), times.end());
  std::printf("%.0f images/s\n", kBatch / times[kSteps / 2].count());
}
