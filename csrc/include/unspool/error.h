#pragma once

#include <stdexcept>

#include "unspool/export.h"

namespace unspool {

/// Base of all that the library throws. Thrown as it is when CUDA or cuDNN fails.
struct UNSPOOL_API Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The arguments are wrong, whichever engine would run.
struct UNSPOOL_API InvalidArgument : Error {
  using Error::Error;
};

/// The arguments are right, but no permitted engine can run them here. Gives each one's reason.
struct UNSPOOL_API Unsupported : Error {
  using Error::Error;
};

struct UNSPOOL_API OutOfMemory : Error {
  using Error::Error;
};

}  // namespace unspool
