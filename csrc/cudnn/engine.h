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

/// For tests without a GPU: the size in bytes that cuDNN gives for a row-major tensor, after it
/// has accepted the descriptors of a batch of that shape.
Index measure_batch(DType dtype, Index steps, Index batch, Index features);

}  // namespace unspool::cudnn
