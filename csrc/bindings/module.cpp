#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/calls.h"
#include "gpu/device.h"
#include "unspool/info.h"

#if UNSPOOL_WITH_CUDA
#include "gpu/libraries.h"
#endif

namespace unspool::bindings {
namespace {

void bind_errors(nb::module_& module) {
  // A later translator is tried first, so the base comes first.
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  nb::exception<Unsupported>(module, "UnsupportedError", error);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InvalidArgument& invalid) {
      PyErr_SetString(PyExc_ValueError, invalid.what());
    } catch (const OutOfMemory& exhausted) {
      PyErr_SetString(PyExc_MemoryError, exhausted.what());
    }
  });
}

/// `tune` is None to time a problem once it has come back often enough, and True to do so at once.
void make_context(Context* context, std::uintptr_t stream, nb::handle lender, int threads,
                  std::string engine, bool tf32, bool deterministic, std::optional<bool> tune) {
  new (context) Context{to_stream(stream), allocator_of(lender), std::move(engine),    tf32,
                        deterministic,     tune.value_or(true),  tune.value_or(false), threads};
}

void wait_for_default_stream(int index) {
  const gpu::DeviceGuard guard("unspool", Device::cuda(index));
  gpu::synchronize({});
}

bool is_pinned(const nb::ndarray<nb::ro>& array) { return gpu::is_pinned(array.data()); }

nb::tuple info_fields() {
  const Info found = [] {
    const nb::gil_scoped_release release;
    return info();
  }();
  nb::dict engines;
  for (const EngineInfo& engine : found.engines) engines[engine.name.c_str()] = engine.unavailable;
  const CudnnInfo& cudnn = found.cudnn;
  return nb::make_tuple(
      found.cuda,
      nb::make_tuple(cudnn.built, cudnn.loaded, cudnn.library, cudnn.error, cudnn.stand_in),
      found.gpus, engines);
}

}  // namespace
}  // namespace unspool::bindings

NB_MODULE(_core, module) {
  using namespace unspool;
  using namespace unspool::bindings;
  using namespace nb::literals;
  // PyTorch keeps graphs, and so tapes, alive past the interpreter's end. That is no leak of ours.
  nb::set_leak_warnings(false);
  bind_errors(module);
  nb::class_<SharedTape>(module, "Tape").def(nb::init<nb::handle>(), optional("bytes"));
  nb::class_<Context>(module, "Context")
      .def("__init__", make_context, "stream"_a, nullable("lender"), "threads"_a, "engine"_a = "",
           "tf32"_a = false, "deterministic"_a = false, optional("tune"), nb::keep_alive<1, 3>());
  bind_recurrent(module);
  bind_attention(module);
  bind_xla(module);
  module.attr("version") = UNSPOOL_VERSION;
  module.def("info", info_fields);
  module.def("last_engine", last_engine);
  module.def("wait", wait_for_default_stream, nb::call_guard<nb::gil_scoped_release>());
  module.def("is_capturing",
             [](std::uintptr_t stream) { return gpu::is_capturing(to_stream(stream)); });
  module.def("is_pinned", is_pinned);
#if UNSPOOL_WITH_CUDA
  module.def("add_library_folder", gpu::add_library_folder);
  bind_audit(module);
#else
  module.def("add_library_folder", [](const std::string&) {});
#endif
}
