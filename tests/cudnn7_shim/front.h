// What the two files that export 7.6's functions share.
#pragma once

#include <cudnn.h>

#include "bridge.h"

static_assert(CUDNN_MAJOR == 7, "this half needs the real header of cuDNN 7.6");

namespace shim {

inline cudnnStatus_t translate(int status) {
  switch (status / 1000) {
    case 0:
      return CUDNN_STATUS_SUCCESS;
    case 1:
      return CUDNN_STATUS_NOT_INITIALIZED;
    case 2:
      return CUDNN_STATUS_BAD_PARAM;
    case 3:
      return CUDNN_STATUS_NOT_SUPPORTED;
    case 5:
      return CUDNN_STATUS_EXECUTION_FAILED;
    default:
      return CUDNN_STATUS_INTERNAL_ERROR;
  }
}

}  // namespace shim

/// Calls the real function of the same name and signature.
#define PASS_ON(name, ...) \
  shim::translate(reinterpret_cast<decltype(&::name)>(shim::real(#name))(__VA_ARGS__))
