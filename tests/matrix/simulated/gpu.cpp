// A stand-in for CUDA's driver and for CUPTI, whose kernels take the time that they are told to.
// It knows CUPTI's records by the recorder's own header. test_real_blame.py checks that one.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "cupti.h"

namespace {
cupti::OnCall* on_call;
cupti::OnRequest* on_request;
cupti::OnComplete* on_complete;
std::mutex lock;
auto& kernels = *new std::vector<cupti::Kernel>;
uint32_t launches;
uint64_t clock_time = 1;
}  // namespace

extern "C" {

void launch(const char* function, const char* kernel, long microseconds) {
  [[maybe_unused]] static const int injected = [] {
    const char* path = getenv("CUDA_INJECTION64_PATH");
    if (!path) return 0;
    return reinterpret_cast<int (*)()>(dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  }();
  if (!on_call) return;
  ++launches;
  for (const int site : {0, 1}) {
    const cupti::Callback call{site, function, {}, launches};
    on_call(nullptr, cupti::kDriver, 0, &call);
  }
  const uint64_t start = clock_time;
  clock_time += 1000 * microseconds;
  const std::lock_guard<std::mutex> guard(lock);
  const cupti::Activity activity{cupti::kConcurrentKernel, {}, start, clock_time};
  kernels.push_back({activity, {}, launches, 0, strdup(kernel)});
}

int cuptiSubscribe(void**, cupti::OnCall* callback, void*) {
  if (getenv("PROFILED")) return cupti::kTaken;
  on_call = callback;
  return 0;
}

int cuptiActivityRegisterCallbacks(cupti::OnRequest* request, cupti::OnComplete* complete) {
  on_request = request, on_complete = complete;
  return 0;
}

int cuptiActivityFlushAll(uint32_t) {
  const std::lock_guard<std::mutex> guard(lock);
  uint8_t* buffer;
  size_t size, most, used = kernels.size() * sizeof kernels[0];
  on_request(&buffer, &size, &most);
  memcpy(buffer, kernels.data(), used);
  kernels.clear();
  on_complete(nullptr, 0, buffer, size, used);
  return 0;
}

int cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, uint8_t** record) {
  *record = *record ? *record + sizeof kernels[0] : buffer;
  return *record >= buffer + used;
}

int cuptiEnableDomain() { return 0; }
int cuptiActivityEnable() { return 0; }
int cuptiGetResultString() { return 0; }
}
