// Finds the kernel of a sweep, and launches it.
#pragma once

#include "cuda/sweep_launch.h"
#include "engine/recurrent.h"

namespace unspool::cuda {

/// The GPU must be current, and have the kernels for sm_80 or later.
const Chip& chip_of(Device device);

/// `mailbox` has `mailbox_bytes`.
void run_sweep(const RnnProblem& problem, bool backward, const SweepPlan& plan,
               const LayerArgs& args, void* mailbox, Stream stream);

}  // namespace unspool::cuda
