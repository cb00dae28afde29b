// The caller's batch as cuDNN gets it: a `Packing`.
//
// Of cuDNN's layouts this is the only one that every release and algorithm shares, and it keeps
// padding, strides, resets and empty sequences away from cuDNN altogether. A full, row-major batch
// is already in it, and is not copied.
#pragma once

#include "base/dropout.h"
#include "engine/recurrent.h"
#include "gpu/rows.h"

namespace unspool::cudnn {

class Rows {
 public:
  Rows(const RnnProblem& problem, bool lengths_on_gpu, Workspace& workspace);

  const std::vector<int>& lengths() const { return lengths_; }
  /// Null unless asked for, or at hand anyway.
  const std::int32_t* lengths_on_gpu() const { return lengths_on_gpu_; }

  /// The size of a packed sequence.
  Index bytes(Index features) const { return rows_ * features * width_of(problem_.dtype); }

  /// A gradient is of the kind of its value.
  enum class Kind { sequence, initial_state, final_state };

  /// The packed form of an input. Null if it was left out.
  const void* read(const ConstTensor& padded, Kind kind);

  /// Where cuDNN may write an output; `finish` then delivers it. Null if it was left out.
  void* open(const Tensor& padded, Kind kind);
  /// Padding gets `filler`, or zeros.
  void finish(const Tensor& padded, const void* packed, Kind kind, const ConstTensor& filler = {});

  /// A packed state from one of its slots on.
  template <class Void>
  Void* from_slot(Void* state, Index slot, Index size) const {
    return state ? advance(state, slot * pieces() * size * width_of(problem_.dtype)) : nullptr;
  }

  /// Applies the dropout that follows `layer` to its packed output, or to that output's gradient.
  void drop(void* target, const void* source, Index layer) const;

 private:
  bool is_packed(const ConstTensor& padded) const;
  Tensor take(const ConstTensor& padded, Kind kind);
  const gpu::RowMap& map(Kind kind) const;
  Index pieces() const { return static_cast<Index>(lengths_.size()); }

  const RnnProblem& problem_;
  Workspace& workspace_;
  std::vector<int> lengths_;
  const std::int32_t* lengths_on_gpu_ = nullptr;
  Index rows_;
  RowMaps<std::int32_t> maps_;
};

}  // namespace unspool::cudnn
