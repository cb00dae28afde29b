// Asks the open cuDNN what it accepts, so that a test can hold limits.cpp to it. No GPU is needed.
#pragma once

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool::cudnn {

struct Audit {
  Refusal by_table, by_library;
};

/// Sets every descriptor that the engine would set, but for those that need a handle. Throws
/// `InvalidArgument` if the build has no such algorithm.
Audit audit(const RnnProblem& problem, std::string_view algorithm);

/// The same for the graphs of both passes, on dense tensors.
Audit audit(const AttentionProblem& problem, int architecture);

}  // namespace unspool::cudnn
