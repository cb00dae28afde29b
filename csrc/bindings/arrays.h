// Views of Python's arrays, which arrive by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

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
  /// `array` holds the seed in its place, unless it is None.
  Dropout dropout(double probability, std::uint64_t seed, nb::handle array, Device device);

 private:
  template <class Void, class Imported>
  View<Void> view(const char* name, nb::handle array, std::vector<Imported>& imported);

  const char* op_;
  std::vector<nb::object> shown_;
  std::vector<nb::ndarray<nb::ro>> inputs_;
  std::vector<nb::ndarray<>> outputs_;
};

nb::tuple to_tuple(const Dims& dims);

/// `lender` takes a size and returns an array of so many bytes. Or it is an array that offers an
/// `Exchange`, whose framework then lends the memory. With `None`, the library's own serves.
Allocator allocator_of(nb::handle lender);

}  // namespace unspool::bindings
