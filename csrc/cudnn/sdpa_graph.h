// cuDNN's fused attention, behind a header that includes nothing of cudnn-frontend.
#pragma once

#include <algorithm>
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

/// `t`'s shape, dense, with the axes in the order of `t`'s strides.
inline ConstTensor dense_like(ConstTensor t) {
  int axes[] = {2, 1, 0};
  std::stable_sort(axes, axes + 3, [&](int a, int b) { return t.strides[a] < t.strides[b]; });
  Index stride = t.shape[3];
  for (int axis : axes) {
    t.strides[axis] = stride;
    stride *= t.shape[axis];
  }
  return t;
}

/// From a forward pass's ports, the likeliest of its backward pass: gradients follow their
/// operands.
inline Ports with_gradients(Ports ports) {
  ports[port::dout] = ports[port::out];
  ports[port::dq] = dense_like(ports[port::q]);
  ports[port::dk] = dense_like(ports[port::k]);
  ports[port::dv] = dense_like(ports[port::v]);
  return ports;
}

class SdpaGraph {
 public:
  /// The backward graph if `ports` has `dout`. Throws `Unsupported` if cuDNN declines.
  static std::unique_ptr<SdpaGraph> build(cudnnHandle_t handle, const AttentionProblem& problem,
                                          const Ports& ports);
  /// Takes the steps of `build` that need no handle, for a GPU of that architecture.
  static void check(const AttentionProblem& problem, const Ports& ports, int architecture);
  virtual ~SdpaGraph() = default;
  virtual void run(cudnnHandle_t handle, const Ports& ports, Workspace& workspace) const = 0;
};

}  // namespace unspool::cudnn
