// What the machinery around a cell knows of it.
#pragma once

#include "base/anywhere.h"

namespace unspool::cells {

/// What a unit reads of its own past, other than through the recurrent weights.
enum class Carried { nothing, h, c };

/// A unit has a few *values*. The first are its gates, in the order of the weights. Each is the sum
/// of an input term and a recurrent term, with their biases. A gate that needs the two terms apart
/// has only the input term, and its recurrent term is a further value.
struct Shape {
  int gates;
  /// The first so many gates are sums of both terms.
  int summed;
  Carried carried;

  UNSPOOL_ANYWHERE constexpr int values() const { return 2 * gates - summed; }
  /// The value that takes a gate's recurrent term.
  UNSPOOL_ANYWHERE constexpr int recurrent_value(int gate) const {
    return gate < summed ? gate : gate + gates - summed;
  }
};

}  // namespace unspool::cells
