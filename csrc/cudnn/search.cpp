#include "cudnn/search.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

#include "cudnn/engine.h"
#include "gpu/libraries.h"

namespace unspool::cudnn {
namespace {

namespace fs = std::filesystem;

std::string front_name(int major) { return text("libcudnn.so.", major); }

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

std::vector<fs::path> loader_path() {
  std::vector<fs::path> folders;
  const char* value = std::getenv("LD_LIBRARY_PATH");
  std::istringstream list(value ? value : "");
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

/// Opening the front library alone is safe: it opens the others only when it is called.
std::optional<fs::path> ask_system_loader(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!handle) return {};
  link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, &map);
  const fs::path file = map->l_name;
  dlclose(handle);
  return file;
}

[[noreturn]] void report_missing(int major) {
  std::string others;
  for (const auto& folders : {loader_path(), gpu::library_folders()}) {
    for (const fs::path& folder : folders) {
      for (int other = 7; other <= major + 1; ++other) {
        if (const auto file = folder / front_name(other); is_file(file)) append(others, file);
      }
    }
  }
  throw Unsupported(text("no ", front_name(major), " is on LD_LIBRARY_PATH, in NVIDIA's wheel or ",
                         "known to the system loader",
                         others.empty() ? "" : " (another major cannot serve: " + others + ")",
                         "; install it, or set UNSPOOL_CUDNN_DIR to its folder"));
}

}  // namespace

std::vector<fs::path> mapped_files(int major) {
  std::vector<fs::path> all, files;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &all);
  for (const fs::path& path : all) {
    const std::string name = path.filename();
    if (name.rfind("libcudnn", 0) != 0) continue;
    std::error_code gone;
    const fs::path real = fs::canonical(path, gone);
    const std::string names = name + ". " + real.filename().string() + ".";
    if (!gone && names.find(text(".so.", major, ".")) != std::string::npos) files.push_back(real);
  }
  return files;
}

Location locate(int major) {
  const std::string name = front_name(major);
  if (const char* named = std::getenv("UNSPOOL_CUDNN_DIR"); named && *named) {
    const fs::path file = fs::path(named) / name;
    if (!is_file(file)) throw Unsupported(text("UNSPOOL_CUDNN_DIR is ", named, ", with no ", name));
    return {file, "is named by UNSPOOL_CUDNN_DIR"};
  }
  for (const fs::path& file : mapped_files(major)) {
    const fs::path front = file.parent_path() / name;
    if (is_file(front)) return {front, "was already loaded by something else in this process"};
  }
  for (const fs::path& folder : loader_path()) {
    if (is_file(folder / name)) return {folder / name, "is first on LD_LIBRARY_PATH"};
  }
  for (const fs::path& folder : gpu::library_folders()) {
    if (is_file(folder / name)) return {folder / name, "is in this Python environment"};
  }
  if (const auto file = ask_system_loader(name)) return {*file, "is the system loader's choice"};
  report_missing(major);
}

std::vector<fs::path> neighbour_folders(const fs::path& cudnn_folder) {
  std::vector<fs::path> folders;
  for (const char* wheel : {".", "../../cublas/lib", "../../cuda_nvrtc/lib", "../../cu13/lib"}) {
    folders.push_back(cudnn_folder / wheel);
  }
  return folders;
}

}  // namespace unspool::cudnn
