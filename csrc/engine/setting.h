// What all problems state, besides their sizes.
#pragma once

#include "unspool/tensor.h"

namespace unspool {

struct Setting {
  DType dtype = DType::float32;
  Device device;
  /// A backward pass will follow.
  bool training = false;
  /// Its tape is the caller's plain bytes.
  bool plain_tape = false;
  bool tf32 = false;
  bool deterministic = false;
};

}  // namespace unspool
