// Opens NVIDIA's libraries at run time. Nothing links against them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace unspool::gpu {

/// Tells of a folder of libraries that the system loader does not know, such as a wheel's.
void add_library_folder(const std::string& folder);

std::vector<std::filesystem::path> library_folders();

/// The library if the process has it already, else null.
void* loaded_library(const std::string& name);

/// The copy that is loaded, or the first in `folders`, in the added folders, or the system
/// loader's. Null if there is none. It stays open for good.
void* open_library(const std::string& name, std::vector<std::filesystem::path> folders = {});

}  // namespace unspool::gpu
