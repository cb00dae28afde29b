// Decides which cuDNN to open, before anything in it is called.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace unspool::cudnn {

struct Location {
  std::filesystem::path file;
  /// What put it first, as the end of a sentence: "is on LD_LIBRARY_PATH".
  std::string cause;
};

/// The first libcudnn.so.MAJOR among: UNSPOOL_CUDNN_DIR, what the process has mapped,
/// LD_LIBRARY_PATH, the added folders, and the system loader's. Throws `Unsupported` if none.
Location locate(int major);

/// The real paths of the files of that major that the process has mapped.
std::vector<std::filesystem::path> mapped_files(int major);

/// Folders where a library that cuDNN opens by name may lie, if the system loader has none.
std::vector<std::filesystem::path> neighbour_folders(const std::filesystem::path& cudnn_folder);

}  // namespace unspool::cudnn
