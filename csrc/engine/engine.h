// The contract between the core and an engine.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "engine/workspace.h"

namespace unspool {

/// What all problems state, besides their sizes.
struct Setting {
  DType dtype = DType::float32;
  Device device;
  /// A backward pass will follow.
  bool training = false;
  bool tf32 = false;
  bool deterministic = false;
};

/// Computes the operator `Op`. The core has checked every problem, and none is empty.
template <class Op>
class Engine {
 public:
  using Problem = typename Op::Problem;
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;

  /// Its algorithms, the safest first. An engine with only one leaves it unnamed.
  virtual std::vector<std::string_view> algorithms() const { return {""}; }

  virtual Refusal refusal(const Problem& problem) const = 0;

  /// Returns the tape's memory if training. May still throw `Unsupported`, when a library that it
  /// calls declines; the core then tries the next candidate.
  virtual std::shared_ptr<void> forward(const Problem& problem, int algorithm,
                                        const typename Op::Forward& data,
                                        Workspace& workspace) const = 0;

  /// Overwrites the gradients, and may overwrite the tape.
  virtual void backward(const Problem& problem, int algorithm, const typename Op::Backward& data,
                        void* tape, Workspace& workspace) const = 0;
};

}  // namespace unspool
