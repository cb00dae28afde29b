// DLPack's table of C functions, by which a framework shows its arrays and lends memory with no
// call into Python. That saves a small problem a fifth of its time.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

namespace unspool::bindings {

struct Exchange {
  using Array = nanobind::dlpack::dltensor;

  struct Owned {
    std::uint32_t major, minor;
    void* owner;
    void (*release)(Owned*);
    std::uint64_t flags;
    Array array;
  };

  using Complain = void (*)(void* listener, const char* kind, const char* message);

  /// Null if the object's type has none that we know.
  static const Exchange* of(nanobind::handle object) {
    static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
    if (PyCapsule_CheckExact(object.ptr())) return nullptr;
    const auto capsule = nanobind::getattr(object.type(), name, nanobind::none());
    if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
    const auto* table =
        static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    return table->major == 1 && table->show ? table : nullptr;
  }

  std::uint32_t major, minor;
  void* older;
  /// Each returns 0 if it succeeds.
  int (*allocate)(Array* like, Owned** made, void* listener, Complain complain);
  void *share, *adopt;
  int (*show)(void* object, Array* shown);
};

}  // namespace unspool::bindings
