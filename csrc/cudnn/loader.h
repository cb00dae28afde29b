// Opens one release of cuDNN whole, or refuses with the reason.
//
// cuDNN 8 and 9 are a front library and several parts, which the front opens by name on first use,
// aborting the process if one is missing or foreign. So each part is opened here first, by its
// absolute path, and the front is called only once all are known to be one release.
#pragma once

#include <filesystem>

#include "base/text.h"
#include "cudnn/release.h"

namespace unspool::cudnn {

struct Opened {
  void* handle;
  Release release;
  std::filesystem::path file;
};

/// Throws `Unsupported` unless it finds a release that serves code built against `built`.
Opened open_release(Release built);

/// Opens the CUDA libraries that this cuDNN would open on a GPU, and abort without.
Refusal open_companions(const Opened& cudnn, int cuda_major);

}  // namespace unspool::cudnn
