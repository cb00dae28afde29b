// What the operators' bindings share: a tape, and the running of a pass without the GIL.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <utility>

#include "base/views.h"
#include "bindings/arrays.h"

namespace unspool::bindings {

using Lengths = std::optional<std::vector<Index>>;

inline Stream to_stream(std::uintptr_t handle) {
  return Stream(reinterpret_cast<CUstream_st*>(handle));
}

/// A floating-point type of so many bytes, where its size is all that counts.
inline DType real_of(std::size_t itemsize) {
  return itemsize == 8 ? DType::float64 : itemsize == 4 ? DType::float32 : DType::float16;
}

class SharedTape {
 public:
  /// It is a plain tape on `bytes`, unless that is None.
  explicit SharedTape(nb::handle bytes) {
    const Tensor memory = held_.output(bytes);
    if (!memory) return;
    if (!is_contiguous(memory)) throw InvalidArgument("a tape's bytes must lie together");
    tape_ = plain_tape(memory.data, static_cast<std::size_t>(bytes_of(memory)));
    device_ = memory.device;
  }

  /// Runs a pass on data on `device`, without the GIL. The tape is out of other threads' reach
  /// meanwhile. There may be none.
  template <class Pass>
  static void run(SharedTape* shared, Device device, Pass pass) {
    if (shared && shared->tape_.plain && shared->device_ != device) {
      throw InvalidArgument("a tape's bytes must be on the device of the data");
    }
    struct Loan {
      ~Loan() {
        if (lender) lender->tape_ = std::move(tape);
      }
      SharedTape* lender;
      Tape tape;
    } loan{shared, shared ? std::exchange(shared->tape_, {}) : Tape()};
    const nb::gil_scoped_release release;
    pass(shared ? &loan.tape : nullptr);
  }

 private:
  Arrays held_{"tape"};
  Tape tape_;
  Device device_;
};

/// An argument that may be None, and one that may be left out too.
inline auto nullable(const char* name) { return nb::arg(name).none(); }
inline auto optional(const char* name) { return nb::arg(name).none() = nb::none(); }

void bind_recurrent(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_xla(nb::module_& module);
/// Only a build with CUDA has it.
void bind_audit(nb::module_& module);

}  // namespace unspool::bindings
