#pragma once

#include <optional>
#include <string>
#include <vector>

#include "unspool/export.h"

namespace unspool {

struct CudnnInfo {
  /// Release of the headers, such as "9.10.2". None in a build without CUDA.
  std::optional<std::string> built;
  /// Release and file of the library, once it is open and its symbols are checked.
  std::optional<std::string> loaded, library;
  /// Why it could not be loaded.
  std::optional<std::string> error;
  /// Set if the library only imitates that release, for tests: what it really is.
  std::optional<std::string> stand_in;
};

struct EngineInfo {
  std::string name;
  /// Why the engine cannot run on this machine. None if it can.
  std::optional<std::string> unavailable;
};

struct Info {
  std::string version;
  /// The CUDA toolkit of the build.
  std::optional<std::string> cuda;
  CudnnInfo cudnn;
  std::vector<std::string> gpus;
  std::vector<EngineInfo> engines;
};

/// Opens cuDNN if it is not yet open. A missing driver or library is reported, never thrown.
UNSPOOL_API Info info();

}  // namespace unspool
