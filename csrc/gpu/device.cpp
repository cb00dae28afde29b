#include <atomic>

#include "gpu/runtime.h"

namespace unspool::gpu {
namespace {

struct Machine {
  Refusal refusal;
  std::vector<Properties> gpus;
};

std::string release(int version) { return text(version / 1000, ".", version % 1000 / 10); }

Machine survey() {
  int count = 0, driver = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    cudaDriverGetVersion(&driver);
    if (driver == 0) return {"no NVIDIA driver is installed", {}};
    return {
        text("CUDA found no usable GPU: ", cudaGetErrorString(status), " (the driver offers CUDA ",
             release(driver), ", and this build uses ", *toolkit(), ")"),
        {}};
  }
  Machine machine;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp found{};
    if (const cudaError_t status = cudaGetDeviceProperties(&found, index); status != cudaSuccess) {
      return {text("GPU ", index, " does not answer: ", cudaGetErrorString(status)), {}};
    }
    machine.gpus.push_back(
        {found.name, found.major * 10 + found.minor,
         static_cast<Index>(std::max(found.sharedMemPerBlockOptin, found.sharedMemPerBlock)),
         found.multiProcessorCount, found.cooperativeLaunch != 0});
  }
  return machine;
}

const Machine& machine() {
  static const Machine found = survey();
  return found;
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed for it.
  const std::string message = text(what, " failed: ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

Refusal unavailable() { return machine().refusal; }

std::optional<std::string> toolkit() { return release(CUDART_VERSION); }

std::vector<std::string> names() {
  std::vector<std::string> result;
  for (const Properties& gpu : machine().gpus) {
    result.push_back(text(gpu.name, " (sm_", gpu.architecture, ")"));
  }
  return result;
}

const Properties& properties(Device device) { return machine().gpus.at(device.index); }

int compiled_architecture(Device device) {
  static std::vector<std::atomic<int>> known(machine().gpus.size());
  std::atomic<int>& architecture = known.at(device.index);
  if (architecture == 0) {
    const DeviceGuard guard("unspool", device);
    architecture = probe_architecture();
  }
  return architecture;
}

Refusal unusable(Device device) {
  if (const Refusal refusal = unavailable()) return refusal;
  try {
    if (compiled_architecture(device) != 0) return {};
  } catch (const Error& error) {
    return error.what();
  }
  return text("this build has kernels for ", UNSPOOL_ARCHITECTURES, ", and none runs on sm_",
              properties(device).architecture, "; add it to CMAKE_CUDA_ARCHITECTURES");
}

DeviceGuard::DeviceGuard(std::string_view op, Device device) {
  if (!device.is_cuda()) return;
  if (const Refusal refusal = unavailable()) {
    throw Unsupported(text(op, ": the data is on ", device, ", but ", *refusal));
  }
  if (device.index < 0 || device.index >= static_cast<int>(machine().gpus.size())) {
    throw InvalidArgument(
        text(op, ": the data is on ", device, ", but there are ", machine().gpus.size(), " GPUs"));
  }
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  // Even for the current GPU: on a new thread, this is what binds its context for cuDNN.
  check(cudaSetDevice(device.index), "cudaSetDevice");
  if (current != device.index) restore_ = current;
}

DeviceGuard::~DeviceGuard() {
  if (restore_ >= 0) cudaSetDevice(restore_);
}

std::shared_ptr<void> allocate(Index bytes, Stream stream) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, static_cast<std::size_t>(bytes), stream.handle()),
        text("allocating ", bytes, " bytes on the GPU").c_str());
  return {memory, [stream](void* held) { cudaFreeAsync(held, stream.handle()); }};
}

void synchronize(Stream stream) {
  check(cudaStreamSynchronize(stream.handle()), "cudaStreamSynchronize");
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream.handle(), &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace unspool::gpu
