#include <dlfcn.h>

#include <atomic>

#include "gpu/libraries.h"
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
         found.l2CacheSize, found.multiProcessorCount, found.cooperativeLaunch != 0});
  }
  return machine;
}

const Machine& machine() {
  static const Machine found = survey();
  return found;
}

/// The runtime can only go back to a GPU by making a context there, which takes some hundred MB.
/// The driver can go back to none. The runtime must have found a GPU, and so have loaded it.
struct Driver {
  void* library = loaded_library("libcuda.so.1");
  int (*get_context)(CUctx_st**) =
      reinterpret_cast<decltype(get_context)>(dlsym(library, "cuCtxGetCurrent"));
  int (*set_context)(CUctx_st*) = reinterpret_cast<decltype(set_context)>(dlsym(library,
                                                                                "cuCtxSetCurrent"));

  CUctx_st* context() const {
    CUctx_st* found = nullptr;
    get_context(&found);
    return found;
  }
};

const Driver& driver() {
  static const Driver found;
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

Device current() {
  int index = 0;
  if (!unavailable()) check(cudaGetDevice(&index), "cudaGetDevice");
  return Device::cuda(index);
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
  CUctx_st* const before = driver().context();
  // Even for the current GPU: on a new thread, this is what binds its context for cuDNN.
  check(cudaSetDevice(device.index), "cudaSetDevice");
  if (driver().context() != before) restore_ = before;
}

DeviceGuard::~DeviceGuard() {
  if (restore_) driver().set_context(*restore_);
}

std::shared_ptr<void> allocate(Index bytes, Stream stream) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, static_cast<std::size_t>(bytes), stream.handle()),
        text("allocating ", bytes, " bytes on the GPU").c_str());
  // A tape may be let go on any thread.
  return {memory, [stream, own = driver().context()](void* held) {
            CUctx_st* const before = driver().context();
            driver().set_context(own);
            cudaFreeAsync(held, stream.handle());
            driver().set_context(before);
          }};
}

void download(void* target, const ConstTensor& source, Stream stream) {
  check(cudaMemcpyAsync(target, source.data, static_cast<std::size_t>(bytes_of(source)),
                        cudaMemcpyDeviceToHost, stream.handle()),
        "a copy from the GPU");
  synchronize(stream);
}

void synchronize(Stream stream) {
  check(cudaStreamSynchronize(stream.handle()), "cudaStreamSynchronize");
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream.handle(), &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

bool is_pinned(const void* memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeHost;
}

}  // namespace unspool::gpu
