// LSTMs and GRUs, a layer at a time: large products for all steps at once, and one sweep.
#pragma once

#include "engine/recurrent.h"

namespace unspool::cuda {

Refusal layers_refusal(const RnnProblem& problem);

std::shared_ptr<void> layers_forward(const RnnProblem& problem, const Recurrent::Forward& data,
                                     Workspace& workspace);

void layers_backward(const RnnProblem& problem, const Recurrent::Backward& data, void* tape,
                     Workspace& workspace);

}  // namespace unspool::cuda
