// cuDNN's fused attention, behind a header that includes nothing of cudnn-frontend.
#pragma once

#include <array>
#include <memory>

#include "cudnn/library.h"
#include "engine/attention.h"

namespace unspool::cudnn {

/// The tensors of the graphs.
namespace port {
enum : int {
  q,
  k,
  v,
  out,
  stats,
  bias,
  q_lengths,
  kv_lengths,
  seed,
  offset,
  dout,
  dq,
  dk,
  dv,
  end
};
}

/// Only the shapes, strides and presence of these matter to a graph.
using Ports = std::array<ConstTensor, port::end>;

class SdpaGraph {
 public:
  /// The backward graph if `ports` has `dout`. Throws `Unsupported` if cuDNN declines.
  static std::unique_ptr<SdpaGraph> build(cudnnHandle_t handle, const AttentionProblem& problem,
                                          const Ports& ports);
  virtual ~SdpaGraph() = default;
  virtual void run(cudnnHandle_t handle, const Ports& ports, Workspace& workspace) const = 0;
};

}  // namespace unspool::cudnn
