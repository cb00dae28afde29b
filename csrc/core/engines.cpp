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

template <class Op>
bool offers(const std::vector<const Engine<Op>*>& engines, std::string_view label) {
  for (const Engine<Op>* engine : engines) {
    for (std::string_view algorithm : engine->algorithms()) {
      if (label == engine->name() || label == label_of(engine->name(), algorithm)) return true;
    }
  }
  return false;
}

}  // namespace

const std::vector<const RnnEngine*>& rnn_engines() {
  static const std::vector<const RnnEngine*> engines = {
#if UNSPOOL_WITH_CUDA
      &cudnn::rnn_engine(), &cuda::rnn_engine(),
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

bool is_left_out(std::string_view engine) {
  return !UNSPOOL_WITH_CUDA && (engine == "cuda" || engine == "cudnn");
}

template <class Op>
std::string_view default_engine(const std::vector<const Engine<Op>*>& engines, Device device) {
  static const std::string named = [] {
    const char* value = std::getenv("UNSPOOL_ENGINE");
    const std::string label = value ? value : "";
    if (!label.empty() && !is_left_out(label.substr(0, label.find(':'))) &&
        !offers(rnn_engines(), label)) {
      throw InvalidArgument(text("UNSPOOL_ENGINE is '", label, "', but there is no such engine"));
    }
    return label;
  }();
  const bool applies =
      !named.empty() && device.is_cuda() == (named != "cpu") && offers(engines, named);
  return applies ? std::string_view(named) : "";
}

template std::string_view default_engine(const std::vector<const RnnEngine*>&, Device);
template std::string_view default_engine(const std::vector<const AttentionEngine*>&, Device);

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
