// Turns a recurrent call's arguments into a problem, or says what is wrong with them.
#pragma once

#include "core/checker.h"
#include "engine/recurrent.h"

namespace unspool {

/// Of the operator, which the plain RNNs share.
const char* name_of(Cell cell);

RnnProblem check_inputs(const RnnInputs& inputs, Checker& check);

RnnResults<Dims> shapes_of(const RnnProblem& problem, bool batch_first);

void check_gradients(const RnnInputs& inputs, const RnnResults<Dims>& shapes,
                     const RnnGradients& gradients, Checker& check);

}  // namespace unspool
