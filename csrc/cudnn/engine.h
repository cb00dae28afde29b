// The cudnn engine, as the rest of the library sees it. It includes nothing of cuDNN.
#pragma once

#include <string>

#include "engine/attention.h"
#include "engine/recurrent.h"
#include "unspool/info.h"

namespace unspool::cudnn {

const RnnEngine& rnn_engine();
const AttentionEngine& attention_engine();

CudnnInfo describe();

/// Why cuDNN cannot run on a GPU.
Refusal unavailable(Device device);

}  // namespace unspool::cudnn
