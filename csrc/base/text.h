// Building messages.
#pragma once

#include <optional>
#include <ostream>
#include <sstream>
#include <string>

#include "unspool/tensor.h"

namespace unspool {

/// Why something cannot be done. Empty if it can.
using Refusal = std::optional<std::string>;

inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr const char* names[] = {"bool",  "float16", "bfloat16", "float32", "float64",
                                   "uint8", "int8",    "int16",    "int32",   "int64"};
  return out << names[static_cast<int>(dtype)];
}

inline std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << device.index : out << "cpu";
}

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '[';
  for (int axis = 0; axis < dims.rank(); ++axis) out << (axis ? ", " : "") << dims[axis];
  return out << ']';
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

/// Adds `item` to a list in a sentence.
inline void append(std::string& list, const std::string& item, const char* separator = ", ") {
  list += (list.empty() ? "" : separator) + item;
}

}  // namespace unspool
