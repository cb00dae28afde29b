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

/// Adds a folder to look in, after LD_LIBRARY_PATH. It has no effect once cuDNN was looked for.
void add_search_folder(const std::string& folder);

/// For tests without a GPU: the size in bytes that cuDNN gives for a row-major tensor, after it
/// has accepted the descriptors of a batch of that shape.
Index measure_batch(DType dtype, Index steps, Index batch, Index features);

}  // namespace unspool::cudnn
