// Attention's two passes on the pipelined kernels.
#pragma once

#include "cuda/pipeline_plan.h"

namespace unspool::cuda {

/// These fill in the matrices of `args`, and the arrays and maps of the plans.
void pipelined_forward(AttentionArgs args, Pipeline& plan, const Attention::Forward& data,
                       Workspace& workspace);
void pipelined_backward(AttentionArgs args, Pipeline& queries, Pipeline& keys,
                        const Attention::Backward& data, Workspace& workspace);

}  // namespace unspool::cuda
