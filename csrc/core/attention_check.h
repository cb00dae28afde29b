// Turns an attention call's arguments into a problem, or says what is wrong with them.
#pragma once

#include "core/checker.h"
#include "engine/attention.h"

namespace unspool {

AttentionProblem check_inputs(const AttentionInputs& inputs, Checker& check);

inline Dims output_shape(const AttentionProblem& p) {
  return {p.batch, p.heads, p.queries, p.value_size};
}

}  // namespace unspool
