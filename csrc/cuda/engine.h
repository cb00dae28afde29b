// The cuda engine: our own kernels.
#pragma once

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool::cuda {

const RnnEngine& rnn_engine();
const AttentionEngine& attention_engine();

/// Why the kernels cannot run on a GPU.
Refusal unavailable(Device device);

}  // namespace unspool::cuda
