#include "gpu/libraries.h"

#include <dlfcn.h>

#include <mutex>

namespace unspool::gpu {
namespace {

std::mutex added_mutex;
std::vector<std::filesystem::path> added;

}  // namespace

void add_library_folder(const std::string& folder) {
  const std::lock_guard lock(added_mutex);
  added.emplace_back(folder);
}

std::vector<std::filesystem::path> library_folders() {
  const std::lock_guard lock(added_mutex);
  return added;
}

void* loaded_library(const std::string& name) {
  return dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
}

void* open_library(const std::string& name, std::vector<std::filesystem::path> folders) {
  if (void* loaded = loaded_library(name)) return loaded;
  // A wheel's copy goes before the system's: it is the one that PyTorch would ask for later.
  for (const auto& folder : library_folders()) folders.push_back(folder);
  for (const auto& folder : folders) {
    if (void* opened = dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_LOCAL)) return opened;
  }
  return dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
}

}  // namespace unspool::gpu
