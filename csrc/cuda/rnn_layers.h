// Recurrent networks, a layer or a stack of layers at a time: large products for all steps at once,
// and a time loop.
#pragma once

#include "cuda/schedule.h"

namespace unspool::cuda {

/// Every loop writes and reads the same tape.
TapeSize layers_tape_size(const RnnProblem& problem);

std::shared_ptr<void> layers_forward(const RnnProblem& problem, const Schedule& schedule,
                                     const Recurrent::Forward& data, Workspace& workspace);

void layers_backward(const RnnProblem& problem, const Schedule& schedule,
                     const Recurrent::Backward& data, void* tape, Workspace& workspace);

}  // namespace unspool::cuda
