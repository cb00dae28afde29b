// Takes the place of sdpa_graph.cpp in a build without cudnn-frontend.
#include "cudnn/sdpa_graph.h"

namespace unspool::cudnn {

std::unique_ptr<SdpaGraph> SdpaGraph::build(cudnnHandle_t, const AttentionProblem&, const Ports&) {
  throw Unsupported(
      "unspool was built without fused attention, which needs cudnn-frontend "
      "and the headers of cuDNN 8.9.7 or later");
}

}  // namespace unspool::cudnn
