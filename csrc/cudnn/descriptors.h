// Owners of cuDNN's handles and descriptors.
#pragma once

#include <vector>

#include "base/views.h"
#include "cudnn/library.h"
#include "unspool/context.h"

namespace unspool::cudnn {

/// `create` and `destroy` are members of `Library`.
template <class Raw, auto create, auto destroy>
class Owned {
 public:
  Owned() { check((library().*create)(&raw_), "creating a descriptor"); }
  ~Owned() { (library().*destroy)(raw_); }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  operator Raw() const { return raw_; }

 private:
  Raw raw_ = nullptr;
};

#define UNSPOOL_OWNED(Kind)                                                 \
  Owned<cudnn##Kind##Descriptor_t, &Library::cudnnCreate##Kind##Descriptor, \
        &Library::cudnnDestroy##Kind##Descriptor>

using DropoutDescriptor = UNSPOOL_OWNED(Dropout);
using RnnDescriptor = UNSPOOL_OWNED(RNN);

cudnnDataType_t data_type(DType dtype);

struct TensorDescriptor : UNSPOOL_OWNED(Tensor) {
  TensorDescriptor() = default;
  /// Row-major.
  TensorDescriptor(DType dtype, Index a, Index b, Index c);
};

/// Packed rows of sequences whose lengths descend.
struct SequencesDescriptor : UNSPOOL_OWNED(RNNData) {
  SequencesDescriptor(DType dtype, const std::vector<int>& lengths, Index features);
};

/// Borrows a handle of the current GPU for one call. A handle serves one thread at a time.
class Handle {
 public:
  Handle(Device device, Stream stream);
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  operator cudnnHandle_t() const { return raw_; }

 private:
  int device_;
  Stream stream_;
  cudnnHandle_t raw_ = nullptr;
};

}  // namespace unspool::cudnn
