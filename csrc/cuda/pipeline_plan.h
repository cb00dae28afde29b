// How the pipelined attention kernels divide a problem.
#pragma once

#include <optional>

#include "cuda/pipeline_launch.h"
#include "engine/attention.h"

namespace unspool::cuda {

/// None if they do not take its type or its heads' size on this GPU.
std::optional<Pipeline> plan_pipeline(const AttentionProblem& problem, Sum sum);

}  // namespace unspool::cuda
