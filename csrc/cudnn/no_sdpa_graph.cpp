// Takes the place of sdpa_graph.cpp in a build without cudnn-frontend.
#include "cudnn/sdpa_graph.h"

namespace unspool::cudnn {

namespace {

Unsupported left_out() {
  return Unsupported(
      "unspool was built without fused attention, which needs cudnn-frontend "
      "and the headers of cuDNN 8.9.7 or later");
}

}  // namespace

std::unique_ptr<SdpaGraph> SdpaGraph::build(cudnnHandle_t, const AttentionProblem&, const Ports&) {
  throw left_out();
}

void SdpaGraph::check(const AttentionProblem&, const Ports&, int) { throw left_out(); }

}  // namespace unspool::cudnn
