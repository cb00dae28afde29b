#include "cudnn/loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory>

#include "cudnn/search.h"
#include "gpu/libraries.h"

namespace unspool::cudnn {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(void* handle) const { dlclose(handle); }
};
using Handle = std::unique_ptr<void, Close>;

struct Part {
  const char* name;
  /// The part's own test that those before it are of its release.
  const char* version_check;
};

/// In dependency order. The first needs no other, and knows the version.
std::vector<Part> parts_of(int major) {
  if (major < 8) return {};
  if (major == 8) {
    return {{"ops_infer", "cudnnOpsInferVersionCheck"}, {"ops_train", "cudnnOpsTrainVersionCheck"},
            {"adv_infer", "cudnnAdvInferVersionCheck"}, {"adv_train", "cudnnAdvTrainVersionCheck"},
            {"cnn_infer", "cudnnCnnInferVersionCheck"}, {"cnn_train", "cudnnCnnTrainVersionCheck"}};
  }
  return {{"graph", nullptr},
          {"ops", "cudnnOpsVersionCheck"},
          {"adv", "cudnnAdvVersionCheck"},
          {"cnn", "cudnnCnnVersionCheck"},
          {"heuristic", nullptr},
          {"engines_precompiled", nullptr},
          {"engines_runtime_compiled", nullptr}};
}

fs::path part_file(const fs::path& folder, const Part& part, int major) {
  return folder / text("libcudnn_", part.name, ".so.", major);
}

/// Binds every symbol now: one that was found missing later would end the process.
Handle open_file(const fs::path& file) {
  Handle handle(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!handle) throw Unsupported(text("cannot open ", file.string(), ": ", dlerror()));
  return handle;
}

template <class Result>
Result call(const Handle& handle, const char* function, const fs::path& file) {
  void* address = dlsym(handle.get(), function);
  if (!address) throw Unsupported(text(file.string(), " is not cuDNN: it has no ", function));
  return reinterpret_cast<Result (*)()>(address)();
}

Release release_of(const fs::path& file) {
  return Release::decode(call<std::size_t>(open_file(file), "cudnnGetVersion", file));
}

/// The release in the folder of `file`, found without waking the front library.
Release release_beside(const fs::path& file, int major) {
  const std::vector<Part> parts = parts_of(major);
  return release_of(parts.empty() ? file : part_file(file.parent_path(), parts.front(), major));
}

void require_parts(const Location& found, int major) {
  std::string missing;
  for (const Part& part : parts_of(major)) {
    const fs::path file = part_file(found.file.parent_path(), part, major);
    if (std::error_code unreadable; !fs::exists(file, unreadable)) append(missing, file.filename());
  }
  if (missing.empty()) return;
  throw Unsupported(text(found.file.string(), ", which ", found.cause,
                         ", is an incomplete cuDNN: its folder lacks ", missing));
}

void refuse_strangers(const Location& found, Release release) {
  const fs::path home = fs::canonical(found.file).parent_path();
  for (const fs::path& file : mapped_files(release.major)) {
    if (file.parent_path() == home) continue;
    std::string other = "an incomplete cuDNN";
    try {
      const Release stranger = release_beside(file, release.major);
      if (stranger == release) continue;
      other = text("cuDNN ", stranger);
    } catch (const Unsupported&) {
    }
    throw Unsupported(text("two cuDNNs would be mixed: ", release, " in ", found.file.string(), " ",
                           found.cause, ", and this process has already loaded ", file.string(),
                           " of ", other, "; let it load only one"));
  }
}

std::vector<Handle> open_parts(const fs::path& folder, Release release) {
  std::vector<Handle> handles;
  for (const Part& part : parts_of(release.major)) {
    const fs::path file = part_file(folder, part, release.major);
    try {
      handles.push_back(open_file(file));
      if (part.version_check && call<int>(handles.back(), part.version_check, file) != 0) {
        throw Unsupported(text(file.filename().string(), " is of another release"));
      }
    } catch (const Unsupported& cause) {
      throw Unsupported(text("cuDNN ", release, " in ", folder.string(),
                             " cannot be opened whole: ", cause.what()));
    }
  }
  // Later releases add parts, which the front would take from LD_LIBRARY_PATH if they were not
  // open. Some need libraries that only their own operations use, so one may fail to open.
  const std::string ending = text(".", release.major);
  for (const auto& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    if (file.filename().string().rfind("libcudnn_", 0) == 0 && file.extension() == ending &&
        file.stem().extension() == ".so") {
      handles.emplace_back(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL));
    }
  }
  return handles;
}

}  // namespace

Opened open_release(Release built) {
  Location found = locate(built.major);
  found.file = fs::absolute(found.file);
  require_parts(found, built.major);
  const Release release = release_beside(found.file, built.major);
  if (!release.serves(built)) {
    throw Unsupported(text("unspool was built against cuDNN ", built, " and needs ", built.major,
                           ".", built.minor, " or a later ", built.major, ".x, but ",
                           found.file.string(), " is ", release, " and ", found.cause));
  }
  refuse_strangers(found, release);
  std::vector<Handle> parts = open_parts(found.file.parent_path(), release);
  Handle front = open_file(found.file);
  if (const Release own = release_of(found.file); own != release) {
    throw Unsupported(text(found.file.string(), ", which ", found.cause, ", is ", own,
                           ", but the parts beside it are ", release, "; install it again"));
  }
  for (Handle& part : parts) static_cast<void>(part.release());  // They stay for good.
  return {front.release(), release, found.file};
}

Refusal open_companions(const Opened& cudnn, int cuda_major) {
  if (cudnn.release < Release{8, 1, 0}) return {};  // These have cuBLAS linked in.
  const std::vector<fs::path> folders = neighbour_folders(cudnn.file.parent_path());
  std::vector<std::string> needed = {text("libcublasLt.so.", cuda_major)};
  if (cudnn.release.major == 8) needed.push_back(text("libcublas.so.", cuda_major));
  for (const std::string& name : needed) {
    if (!gpu::open_library(name, folders)) {
      return text("cuDNN ", cudnn.release, " needs ", name,
                  " on a GPU, and there is none in reach");
    }
  }
  // Without NVRTC, cuDNN only declines the kernels that it compiles at run time.
  gpu::open_library(cuda_major == 11 ? "libnvrtc.so.11.2" : text("libnvrtc.so.", cuda_major),
                    folders);
  return {};
}

}  // namespace unspool::cudnn
