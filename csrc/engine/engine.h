// The contract between the core and an engine.
#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "engine/setting.h"
#include "engine/workspace.h"

namespace unspool {

/// One of an engine's ways to compute.
struct Algorithm {
  /// An engine may leave its first unnamed.
  std::string_view name;
  /// Its bits depend on nothing but the arguments, the build and the device.
  bool deterministic = true;
  /// It may take a forward pass and fail in the backward one, so it is tried before it is trusted.
  bool needs_trial = false;
  /// It can write a plain tape, and read that of any other algorithm of its device that can.
  bool takes_plain_tape = true;
  /// It takes lengths and resets that lie on the GPU.
  bool takes_masks_on_gpu = true;
};

/// The expected cost of a problem. It is rough, and only has to order the algorithms.
struct Estimate {
  /// Of one call, with its backward pass if training.
  double seconds = 0;
  /// What a first call may add, to open a library or to build a plan.
  double setup = 0;
};

/// For a problem that an algorithm is not expected to take.
constexpr Estimate unlikely{std::numeric_limits<double>::infinity()};

/// Computes the operator `Op`. The core has checked every problem. Only `refusal` is given empty
/// ones. `algorithm` is an index into `algorithms()`.
template <class Op>
class Engine {
 public:
  using Problem = typename Op::Problem;
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;

  /// The kind of device whose data it takes.
  virtual Device::Kind device() const = 0;

  /// The first is preferred where nothing else decides.
  virtual std::vector<Algorithm> algorithms() const { return {{}}; }

  /// Asked on every call, so it must be quick and open no library.
  virtual Estimate estimate(const Problem& /*problem*/, int /*algorithm*/) const { return {}; }

  /// The most that it puts on a plain tape. Of the problem it may read only what
  /// `rnn_tape_size` is given. Attention's is the same for all, a `softmax_tape`.
  virtual TapeSize tape_size(const Problem& /*problem*/) const { return {}; }

  /// Asked only of an algorithm that is about to run.
  virtual Refusal refusal(const Problem& problem, int algorithm) const = 0;

  /// Returns what it took by `Workspace::tape` if training. May still throw `Unsupported`, when a
  /// library that it calls declines; the core then tries the next candidate.
  virtual std::shared_ptr<void> forward(const Problem& problem, int algorithm,
                                        const typename Op::Forward& data,
                                        Workspace& workspace) const = 0;

  /// Overwrites the gradients, and may overwrite a tape that is not plain.
  virtual void backward(const Problem& problem, int algorithm, const typename Op::Backward& data,
                        void* tape, Workspace& workspace) const = 0;
};

}  // namespace unspool
