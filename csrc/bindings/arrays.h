// Views of Python's arrays, which arrive by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "unspool/context.h"
#include "unspool/tensor.h"

namespace unspool::bindings {

namespace nb = nanobind;

/// Keeps arrays alive for as long as their views are in use. `None` gives a view that is left out.
class Arrays {
 public:
  /// `op` opens the messages, and must outlive this.
  explicit Arrays(const char* op) : op_(op) {}

  ConstTensor input(const char* name, nb::handle array);
  Tensor output(nb::handle array);

 private:
  const char* op_;
  std::vector<nb::ndarray<nb::ro>> inputs_;
  std::vector<nb::ndarray<>> outputs_;
};

nb::tuple to_tuple(const Dims& dims);

inline Stream to_stream(std::uintptr_t handle) {
  return Stream(reinterpret_cast<CUstream_st*>(handle));
}

/// `allocate` takes a size and returns an array of so many bytes. With `None`, the library's own
/// allocator serves. It must outlive the context.
Context context_of(nb::handle allocate, std::uintptr_t stream);

/// Runs a forward pass without the GIL, and returns its tape if one is wanted.
template <class Forward>
std::optional<Tape> recorded(bool wanted, Forward forward) {
  const nb::gil_scoped_release release;
  std::optional<Tape> tape;
  forward(wanted ? &tape.emplace() : nullptr);
  return tape;
}

/// Runs a backward pass without the GIL. The tape is out of other threads' reach meanwhile, and is
/// put back if the pass refused its arguments.
template <class Backward>
void with_tape(Tape& shared, Backward backward) {
  Tape own = std::exchange(shared, {});
  try {
    const nb::gil_scoped_release release;
    backward(own);
  } catch (...) {
    if (!own.engine.empty()) shared = std::move(own);
    throw;
  }
}

void bind_recurrent(nb::module_& module);
void bind_attention(nb::module_& module);
/// Only a build with CUDA has it.
void bind_audit(nb::module_& module);

}  // namespace unspool::bindings
