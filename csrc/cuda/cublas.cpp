#include "cuda/cublas.h"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <variant>

#include "gpu/libraries.h"
#include "unspool/error.h"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#define UNSPOOL_HAS_CUBLAS_HEADER
#endif

namespace unspool::cuda::cublas {
namespace {

#ifdef UNSPOOL_HAS_CUBLAS_HEADER
static_assert(sizeof(Heuristic) == sizeof(cublasLtMatmulHeuristicResult_t) &&
              offsetof(Heuristic, workspace_bytes) ==
                  offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(allocation_failed == CUBLAS_STATUS_ALLOC_FAILED &&
              not_supported == CUBLAS_STATUS_NOT_SUPPORTED);
static_assert(compute_float32 == CUBLAS_COMPUTE_32F && compute_float64 == CUBLAS_COMPUTE_64F &&
              compute_tf32 == CUBLAS_COMPUTE_32F_FAST_TF32);
static_assert(transpose_a == CUBLASLT_MATMUL_DESC_TRANSA &&
              transpose_b == CUBLASLT_MATMUL_DESC_TRANSB);
static_assert(most_workspace == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES &&
              reduction_schemes == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK &&
              alignment_of_a == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
              alignment_of_a + 3 == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES &&
              reduce_in_compute_type == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
#endif

std::string file_name(int major) { return text("libcublasLt.so.", major); }

/// One that is loaded saves memory. Otherwise the build's own goes first, and none that is too new
/// for the driver is taken.
void* open_any() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const int majors[] = {CUDART_VERSION / 1000, 13, 12, 11};
  for (int major : majors) {
    if (void* loaded = gpu::loaded_library(file_name(major))) return loaded;
  }
  for (int major : majors) {
    if (major > driver / 1000) continue;
    if (void* opened = gpu::open_library(file_name(major))) return opened;
  }
  return nullptr;
}

const std::variant<Library, std::string>& attempt() {
  static const auto& outcome = *new auto([]() -> std::variant<Library, std::string> {
    void* opened = open_any();
    if (!opened) {
      return text("it needs cuBLAS for more than a single step, and there is no ",
                  file_name(CUDART_VERSION / 1000), " in reach");
    }
    Library table{};
#define UNSPOOL_RESOLVE(name, ...)                                                      \
  table.name = reinterpret_cast<decltype(table.name)>(dlsym(opened, "cublasLt" #name)); \
  if (!table.name) return "the cuBLAS in reach lacks cublasLt" #name;
    UNSPOOL_CUBLAS_FUNCTIONS(UNSPOOL_RESOLVE)
#undef UNSPOOL_RESOLVE
    return table;
  }());
  return outcome;
}

}  // namespace

Refusal unavailable() {
  const auto* reason = std::get_if<std::string>(&attempt());
  return reason ? Refusal(*reason) : Refusal();
}

const Library& library() { return std::get<Library>(attempt()); }

Object handle(Device device) {
  static std::mutex mutex;
  // Never destroyed: CUDA may shut down first.
  static auto& handles = *new std::map<int, Object>;
  const std::lock_guard lock(mutex);
  Object& own = handles[device.index];
  if (!own) {
    Object made = nullptr;
    check(library().Create(&made), "cublasLtCreate");
    own = made;
  }
  return own;
}

void check(Status status, const char* what) {
  if (status == 0) return;
  const std::string message = text(what, " returned status ", status);
  if (status == allocation_failed) throw OutOfMemory(message + ": too little memory");
  if (status == not_supported) throw Unsupported(message + ": not supported");
  throw Error(message);
}

}  // namespace unspool::cuda::cublas
