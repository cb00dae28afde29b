// Where cuDNN wants each weight, and moving weights and their gradients there and back.
#pragma once

#include "cudnn/rnn_api.h"

namespace unspool::cudnn {

/// The layout is asked of cuDNN, never assumed. Weights that already lie in it are used in place.
/// `layers` always points to the stack's first layer.
class WeightSpace {
 public:
  WeightSpace(cudnnHandle_t handle, const RnnApi& api, const Stack& stack);

  const void* gather(const LayerWeights* layers, Workspace& workspace) const;

  /// A zeroed space for cuDNN to add gradients to.
  void* open_gradients(const LayerTensors* layers, Workspace& workspace) const;
  void close_gradients(const LayerTensors* layers, const void* space, Stream stream) const;

 private:
  /// Bytes of one of the caller's tensors that lie together in the space.
  struct Run {
    Index slot;
    int member;
    Index in_tensor, in_space, bytes;
  };

  template <class Void>
  Void* in_place(const LayerOf<View<Void>>* layers) const;

  std::vector<Run> runs_;
  Index bytes_;
  bool has_gaps_;
};

}  // namespace unspool::cudnn
