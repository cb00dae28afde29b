#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "unspool/export.h"

struct CUstream_st;

namespace unspool {

/// A `cudaStream_t`. The default is CUDA's default stream.
class Stream {
 public:
  Stream() = default;
  explicit Stream(CUstream_st* handle) : handle_(handle) {}
  CUstream_st* handle() const { return handle_; }

 private:
  CUstream_st* handle_ = nullptr;
};

/// Returns `bytes` of memory on the operands' device, aligned to 16 bytes or more, or throws
/// `OutOfMemory`. GPU memory is let go while work on it may still be queued, so it must be
/// reused in stream order only, as `cudaFreeAsync` and the frameworks' pools do.
using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

/// Where and how one call runs.
struct Context {
  Stream stream;
  /// Serves scratch memory and tapes. If empty, the heap or CUDA's stream-ordered pool does.
  Allocator allocator;
  /// "cpu", "cuda", "cudnn", or one algorithm such as "cudnn:standard". Empty leaves it to a rule.
  std::string engine;
  /// Lets float32 products on the GPU round their operands to TF32.
  bool tf32 = false;
  /// The same bits on every run. Implies no tuning, since timings vary.
  bool deterministic = false;
  /// Times the candidates, which waits for the stream, once a problem has come back often enough
  /// to repay that. The algorithms of an engine that is named are timed at first sight.
  bool tune = true;
  /// With `tune`, times them at first sight in any case.
  bool tune_at_once = false;
  /// The most threads that the CPU engine takes. With 0 it is OpenMP's number.
  int threads = 0;
};

struct Dropout {
  double probability = 0;
  std::uint64_t seed = 0;
  /// If given, the seed lies there instead, on the operands' device. Nothing waits for it, and a
  /// CUDA graph reads it anew at each replay.
  const std::uint64_t* seed_address = nullptr;
};

/// What a forward pass keeps for its backward pass.
///
/// An empty one takes its memory from the allocator, and the backward pass uses it up.
///
/// One from `plain_tape` lies in the caller's bytes, and they are all that the backward pass needs.
/// It leaves them as they are. They may be copied or moved in between, as compilers do.
///
/// Treat the members as opaque.
struct Tape {
  std::shared_ptr<void> memory;
  std::string engine;
  std::uint64_t problem = 0;
  bool tf32 = false;
  bool plain = false;
  std::size_t size = 0;
};

/// `bytes` are on the operands' device, and aligned to 16. `rnn_tape_size` or `attention_tape_size`
/// gives their least `size`.
inline Tape plain_tape(void* bytes, std::size_t size) {
  return {{std::shared_ptr<void>(), bytes}, {}, 0, false, true, size};
}

/// The bytes of a plain tape, in a form that a compiler can apply to sizes that vary.
struct TapeSize {
  std::int64_t each_row = 0, fixed = 0;

  std::int64_t of(std::int64_t rows) const { return rows * each_row + fixed; }
};

/// The engine, as "name" or "name:algorithm", that ran this thread's latest call.
UNSPOOL_API std::string last_engine();

}  // namespace unspool
