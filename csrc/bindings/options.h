// The options of a forward pass, as Python passes them: engine, tf32, deterministic, tune.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "bindings/arrays.h"

namespace unspool::bindings {

using Options = std::tuple<std::string, bool, bool, bool>;

inline Context context_of(nb::handle allocate, std::uintptr_t stream, const Options& options) {
  Context context = context_of(allocate, stream);
  std::tie(context.engine, context.tf32, context.deterministic, context.tune) = options;
  return context;
}

}  // namespace unspool::bindings
