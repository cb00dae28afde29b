#include "cudnn/library.h"

#include <dlfcn.h>

#include <variant>

#include "cudnn/engine.h"
#include "cudnn/limits.h"
#include "gpu/runtime.h"

namespace unspool::cudnn {
namespace {

constexpr Release built{CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL};

Library resolve(const Opened& opened) {
  Library table{opened};
  std::string missing;
#define UNSPOOL_RESOLVE(name)                                                    \
  table.name = reinterpret_cast<decltype(&::name)>(dlsym(opened.handle, #name)); \
  if (!table.name) append(missing, #name);
  UNSPOOL_CUDNN_FUNCTIONS(UNSPOOL_RESOLVE)
#undef UNSPOOL_RESOLVE
  if (!missing.empty()) {
    throw Unsupported(text(opened.file.string(), " (", opened.release, ") lacks ", missing));
  }
  // A test library that imitates a release says so, and is never reported as the real one.
  if (void* describe = dlsym(opened.handle, "unspoolStandIn")) {
    table.stand_in = reinterpret_cast<const char* (*)()>(describe)();
  }
  return table;
}

/// Never destroyed, nor is anything else that cuDNN made: CUDA may shut down first.
const std::variant<Library, std::string>& attempt() {
  static const auto& outcome = *new auto([]() -> std::variant<Library, std::string> {
    try {
      return resolve(open_release(built));
    } catch (const std::runtime_error& refusal) {
      return refusal.what();
    }
  }());
  return outcome;
}

}  // namespace

const Library& library() {
  if (const auto* table = std::get_if<Library>(&attempt())) return *table;
  throw Unsupported(std::get<std::string>(attempt()));
}

void check(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const Library& cudnn = library();
  std::string message =
      text(function, " of cuDNN ", cudnn.release, " returned ", cudnn.cudnnGetErrorString(status));
#if CUDNN_MAJOR >= 9
  char detail[512] = "";
  cudnn.cudnnGetLastErrorString(detail, sizeof detail);
  if (*detail) message += text(" (", detail, ")");
#endif
  if (is_not_supported(cudnn.release, status)) throw Unsupported(message);
  if (is_out_of_memory(cudnn.release, status)) throw OutOfMemory(message);
  throw Error(message);
}

CudnnInfo describe() {
  CudnnInfo info;
  info.built = text(built);
  if (const auto* cudnn = std::get_if<Library>(&attempt())) {
    info.loaded = text(cudnn->release);
    info.library = cudnn->file.string();
    info.stand_in = cudnn->stand_in;
  } else {
    info.error = std::get<std::string>(attempt());
  }
  return info;
}

Refusal unavailable(Device device) {
  const auto* cudnn = std::get_if<Library>(&attempt());
  if (!cudnn) return std::get<std::string>(attempt());
  if (const Refusal refusal = gpu::unusable(device)) return refusal;
  if (cudnn->stand_in) return {};
  if (const Refusal refusal = gpu_refusal(cudnn->release, gpu::properties(device).architecture)) {
    return refusal;
  }
  static const Refusal companions =
      open_companions(*cudnn, static_cast<int>(cudnn->cudnnGetCudartVersion() / 1000));
  return companions;
}

}  // namespace unspool::cudnn
