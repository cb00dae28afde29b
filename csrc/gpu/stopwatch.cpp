#include "gpu/runtime.h"

namespace unspool::gpu {
namespace {

class Event {
 public:
  Event() { check(cudaEventCreate(&raw_), "cudaEventCreate"); }
  ~Event() { cudaEventDestroy(raw_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  operator cudaEvent_t() const { return raw_; }

 private:
  cudaEvent_t raw_ = nullptr;
};

class EventPair final : public Stopwatch {
 public:
  explicit EventPair(Stream stream) : stream_(stream) {
    check(cudaEventRecord(start_, stream.handle()), "cudaEventRecord");
  }

  void stop() noexcept override { cudaEventRecord(stop_, stream_.handle()); }
  bool is_done() const noexcept override { return cudaEventQuery(stop_) != cudaErrorNotReady; }

  double microseconds() const noexcept override {
    float milliseconds = 0;
    const bool known = cudaEventSynchronize(stop_) == cudaSuccess &&
                       cudaEventElapsedTime(&milliseconds, start_, stop_) == cudaSuccess;
    return known ? 1e3 * milliseconds : -1;
  }

 private:
  Stream stream_;
  Event start_, stop_;
};

}  // namespace

std::unique_ptr<Stopwatch> Stopwatch::start(Stream stream) {
  return std::make_unique<EventPair>(stream);
}

}  // namespace unspool::gpu
