// What the core needs of a GPU. It includes nothing of CUDA, and a build without CUDA has it too.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "base/views.h"
#include "unspool/context.h"

struct CUctx_st;

namespace unspool::gpu {

/// Why no GPU can be used.
Refusal unavailable();

/// The release of the CUDA toolkit that built the library.
std::optional<std::string> toolkit();

std::vector<std::string> names();

/// This thread's GPU, which is the first if it has chosen none. Asking makes no context.
Device current();

/// Makes a GPU current until it is destroyed, or throws if there is no such GPU.
/// It does nothing for the CPU.
class DeviceGuard {
 public:
  DeviceGuard(std::string_view op, Device device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  /// The context to go back to, which is null on a thread that had none.
  [[maybe_unused]] std::optional<CUctx_st*> restore_;
};

std::shared_ptr<void> allocate(Index bytes, Stream stream);

/// Views have four axes. A source left out stands for zeros.
void assign(const Tensor& target, const ConstTensor& source, Stream stream);

/// Puts numbers on the GPU as the arguments of a kernel. Unlike a copy from pageable memory, that
/// cannot block, needs the host's values no longer than the call, and can be captured in a graph.
void upload(std::int32_t* target, const std::vector<std::int32_t>& values, Stream stream);

/// Copies a row-major view to the host, and waits for it.
void download(void* target, const ConstTensor& source, Stream stream);

void synchronize(Stream stream);

/// Whether the stream is being recorded into a CUDA graph.
bool is_capturing(Stream stream);

/// Whether memory of the host is page-locked, so that a CUDA graph could read it at each replay.
bool is_pinned(const void* memory);

/// Times the work that is queued on a stream between `start` and `stop`.
class Stopwatch {
 public:
  static std::unique_ptr<Stopwatch> start(Stream stream);
  virtual ~Stopwatch() = default;
  virtual void stop() noexcept = 0;
  virtual bool is_done() const noexcept = 0;
  /// Waits for the work. Negative if it failed.
  virtual double microseconds() const noexcept = 0;
};

}  // namespace unspool::gpu
