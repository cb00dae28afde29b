// Recurrent networks, a layer at a time: large products for all steps at once, and a time loop.
#pragma once

#include "engine/recurrent.h"

namespace unspool::cuda {

enum class TimeLoop { sweep, stepwise };

/// The GPU must have tensor cores for the problem's type.
Refusal sweep_refusal(const RnnProblem& problem);

/// Both loops write and read the same tape.
TapeSize layers_tape_size(const RnnProblem& problem);

std::shared_ptr<void> layers_forward(const RnnProblem& problem, TimeLoop loop,
                                     const Recurrent::Forward& data, Workspace& workspace);

void layers_backward(const RnnProblem& problem, TimeLoop loop, const Recurrent::Backward& data,
                     void* tape, Workspace& workspace);

}  // namespace unspool::cuda
