#include "core/engines.h"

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

const std::vector<const RnnEngine*>& rnn_engines() {
  static const std::vector<const RnnEngine*> engines = {
#if UNSPOOL_WITH_CUDA
      &cudnn::rnn_engine(),
#endif
      &cpu::rnn_engine()};
  return engines;
}

const std::vector<const AttentionEngine*>& attention_engines() {
  static const std::vector<const AttentionEngine*> engines = {
#if UNSPOOL_WITH_CUDA
      &cudnn::attention_engine(), &cuda::attention_engine(),
#endif
      &cpu::attention_engine()};
  return engines;
}

Refusal why_absent(std::string_view engine) {
  if (engine != "cuda" && engine != "cudnn") return {};
  return UNSPOOL_WITH_CUDA ? "it does not have this operator" : gpu::unavailable();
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
  const Refusal no_cuda = cuda::unavailable(Device::cuda());
  const Refusal no_cudnn = cudnn::unavailable(Device::cuda());
#else
  const Refusal no_cuda = gpu::unavailable(), no_cudnn = no_cuda;
#endif
  result.engines = {{"cpu", {}}, {"cuda", no_cuda}, {"cudnn", no_cudnn}};
  return result;
}

}  // namespace unspool
