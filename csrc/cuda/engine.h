// The cuda engine: our own kernels.
#pragma once

#include "engine/attention.h"

namespace unspool::cuda {

const AttentionEngine& attention_engine();

/// Why the kernels cannot run on a GPU.
Refusal unavailable(Device device);

}  // namespace unspool::cuda
