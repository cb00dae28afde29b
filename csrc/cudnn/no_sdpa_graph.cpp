// Takes the place of sdpa_graph.cpp where the headers are older than fused attention.
#include "cudnn/sdpa_graph.h"

namespace unspool::cudnn {

std::unique_ptr<SdpaGraph> SdpaGraph::build(cudnnHandle_t, const AttentionProblem&, const Ports&) {
  throw Unsupported("unspool was built against a cuDNN that has no fused attention");
}

}  // namespace unspool::cudnn
