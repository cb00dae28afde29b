#include "cudnn/descriptors.h"

#include <mutex>

namespace unspool::cudnn {
namespace {

struct Idle {
  int device;
  CUstream_st* stream;
  cudnnHandle_t raw;
};

struct Pool {
  std::mutex mutex;
  std::vector<Idle> idle;

  /// Prefers the handle that last served the stream: a handle has streams and memory of its own,
  /// which would make two of the caller's streams wait for each other.
  cudnnHandle_t take(int device, Stream stream) {
    const std::lock_guard lock(mutex);
    auto best = idle.end();
    for (auto each = idle.begin(); each != idle.end(); ++each) {
      if (each->device != device) continue;
      if (best == idle.end() || each->stream == stream.handle()) best = each;
    }
    if (best == idle.end()) return nullptr;
    const cudnnHandle_t raw = best->raw;
    idle.erase(best);
    return raw;
  }

  void give(const Idle& handle) {
    const std::lock_guard lock(mutex);
    idle.push_back(handle);
  }
};

Pool& pool() {
  static Pool& instance = *new Pool;
  return instance;
}

}  // namespace

cudnnDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return CUDNN_DATA_HALF;
    case DType::float32:
      return CUDNN_DATA_FLOAT;
    case DType::float64:
      return CUDNN_DATA_DOUBLE;
#if CUDNN_VERSION >= 8100
    case DType::bfloat16:
      return CUDNN_DATA_BFLOAT16;
#endif
    default:
      throw Unsupported(text("the cuDNN that unspool was built against has no ", dtype));
  }
}

TensorDescriptor::TensorDescriptor(DType dtype, Index a, Index b, Index c) {
  const int shape[] = {static_cast<int>(a), static_cast<int>(b), static_cast<int>(c)};
  const int strides[] = {shape[1] * shape[2], shape[2], 1};
  UNSPOOL_CUDNN(cudnnSetTensorNdDescriptor, *this, data_type(dtype), 3, shape, strides);
}

SequencesDescriptor::SequencesDescriptor(DType dtype, const std::vector<int>& lengths,
                                         Index features) {
  UNSPOOL_CUDNN(cudnnSetRNNDataDescriptor, *this, data_type(dtype),
                CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, lengths.front(),
                static_cast<int>(lengths.size()), static_cast<int>(features), lengths.data(),
                nullptr);
}

Handle::Handle(Device device, Stream stream)
    : device_(device.index), stream_(stream), raw_(pool().take(device_, stream)) {
  if (!raw_) UNSPOOL_CUDNN(cudnnCreate, &raw_);
  const cudnnStatus_t status = library().cudnnSetStream(raw_, stream.handle());
  if (status != CUDNN_STATUS_SUCCESS) pool().give({device_, nullptr, raw_});
  check(status, "cudnnSetStream");
}

Handle::~Handle() { pool().give({device_, stream_.handle(), raw_}); }

}  // namespace unspool::cudnn
