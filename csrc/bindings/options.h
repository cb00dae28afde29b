// The options of a forward pass, as Python passes them: engine, tf32, deterministic, tune.
// `tune` is None to time a problem once it has come back often enough, and True to do so at once.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "bindings/arrays.h"

namespace unspool::bindings {

using Options = std::tuple<std::string, bool, bool, std::optional<bool>>;

inline Context context_of(nb::handle allocate, std::uintptr_t stream, const Options& options) {
  Context context = context_of(allocate, stream);
  std::optional<bool> tune;
  std::tie(context.engine, context.tf32, context.deterministic, tune) = options;
  context.tune = tune.value_or(true);
  context.tune_at_once = tune.value_or(false);
  return context;
}

}  // namespace unspool::bindings
