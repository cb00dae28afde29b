#include "core/engines.h"

#include <cstdlib>

#include "cpu/engine.h"
#include "gpu/device.h"
#include "unspool/info.h"

#if UNSPOOL_WITH_CUDA
#include "cuda/engine.h"
#include "cudnn/engine.h"
#endif

namespace unspool {
namespace {

thread_local std::string latest_engine;

}  // namespace

#if UNSPOOL_WITH_CUDA
#define UNSPOOL_ENGINES(op) \
  {&cpu::op(), &cuda::op(), &cudnn::op()}, {}
#else
#define UNSPOOL_ENGINES(op) {&cpu::op()}, {"cuda", "cudnn"}
#endif

const Candidates<Recurrent>& rnn_candidates() {
  static const Candidates<Recurrent> all(UNSPOOL_ENGINES(rnn_engine));
  return all;
}

const Candidates<Attention>& attention_candidates() {
  static const Candidates<Attention> all(UNSPOOL_ENGINES(attention_engine));
  return all;
}

std::string_view default_engine() {
  static const std::string name = [] {
    const char* value = std::getenv("UNSPOOL_ENGINE");
    const std::string label = value ? value : "";
    if (!label.empty() && !rnn_candidates().is_absent(label) &&
        rnn_candidates().named(label).empty()) {
      throw InvalidArgument(text("UNSPOOL_ENGINE is '", label, "', but there is no such engine"));
    }
    return label;
  }();
  return name;
}

void set_last_engine(const std::string& engine) { latest_engine = engine; }

std::string last_engine() { return latest_engine; }

Info info() {
  Info result;
  result.version = UNSPOOL_VERSION;
  result.cuda = gpu::toolkit();
  result.gpus = gpu::names();
#if UNSPOOL_WITH_CUDA
  result.cudnn = cudnn::describe();
  const Refusal no_cuda = cuda::unavailable(gpu::current());
  const Refusal no_cudnn = cudnn::unavailable(gpu::current());
#else
  const Refusal no_cuda = gpu::unavailable(), no_cudnn = no_cuda;
#endif
  result.engines = {{"cpu", {}}, {"cuda", no_cuda}, {"cudnn", no_cudnn}};
  return result;
}

}  // namespace unspool
