// The cpu engine: BLAS for the large products, and vectorised loops for the rest.
#pragma once

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool::cpu {

const RnnEngine& rnn_engine();
const AttentionEngine& attention_engine();

inline Refusal refuse_dtype(DType dtype) {
  if (dtype == DType::float32 || dtype == DType::float64) return {};
  return "it takes float32 or float64";
}

/// Calls `run` with a float or a double.
template <class Run>
auto with_real(DType dtype, Run run) {
  return dtype == DType::float32 ? run(float{}) : run(double{});
}

}  // namespace unspool::cpu
