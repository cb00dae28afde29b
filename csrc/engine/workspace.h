// One call's stream and scratch memory, and copies on either device.
#pragma once

#include <memory>
#include <vector>

#include "base/views.h"
#include "unspool/context.h"

namespace unspool {

/// Memory taken through it is held until it is destroyed.
class Workspace {
 public:
  Workspace(Device device, const Context& context, const Tape* tape = nullptr)
      : device_(device), context_(context), tape_(tape) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// A workspace for a part of the call, whose memory goes back sooner.
  Workspace nested() const { return {device_, context_, tape_}; }

  Device device() const { return device_; }
  Stream stream() const { return context_.stream; }
  int threads() const { return context_.threads; }

  /// Memory that outlives the workspace.
  std::shared_ptr<void> keep(Index bytes) const;

  /// The caller's plain tape if there is one, and otherwise new memory.
  std::shared_ptr<void> tape(Index bytes) const;

  void* take(Index bytes) { return bytes ? held_.emplace_back(keep(bytes)).get() : nullptr; }

  template <class T>
  T* take(Index elements) {
    return static_cast<T*>(take(elements * static_cast<Index>(sizeof(T))));
  }

  Tensor tensor(DType dtype, Dims shape) {
    return {take(count(shape) * width_of(dtype)), dtype, device_, shape};
  }

  /// A copy on the GPU, made without waiting for the stream.
  const std::int32_t* upload(const std::vector<std::int32_t>& values);

  /// A row-major copy.
  Tensor clone(const ConstTensor& source);

  /// `source` if it is row-major or left out, else a copy.
  ConstTensor contiguous(const ConstTensor& source) {
    return !source || is_contiguous(source) ? source : ConstTensor(clone(source));
  }

 private:
  Device device_;
  const Context& context_;
  const Tape* tape_;
  std::vector<std::shared_ptr<void>> held_;
};

/// Copies between views of one shape, with any strides. A source left out stands for zeros, and
/// a target left out is skipped.
void assign(const Tensor& target, const ConstTensor& source, Stream stream);

}  // namespace unspool
