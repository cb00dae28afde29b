// What the machinery around a cell knows of it.
#pragma once

#include "base/anywhere.h"
#include "unspool/recurrent.h"

namespace unspool::cells {

/// What a unit reads of its own past, other than through the recurrent weights.
enum class Carried { nothing, h, c };

constexpr int most_values = 4;

/// A unit has a few *values*. The first are its gates, in the order of the weights. Each is the sum
/// of an input term and a recurrent term, with their biases. A gate that needs the two terms apart
/// has only the input term, and its recurrent term is a further value.
struct Shape {
  const char* name;
  int gates;
  /// The first so many gates are sums of both terms.
  int summed;
  Carried carried;
  /// See normalised.h.
  bool normalised = false;

  UNSPOOL_ANYWHERE constexpr bool has_c() const { return carried == Carried::c; }
  UNSPOOL_ANYWHERE constexpr int values() const { return 2 * gates - summed; }
  /// The value that takes a gate's recurrent term.
  UNSPOOL_ANYWHERE constexpr int recurrent_value(int gate) const {
    return gate < summed ? gate : gate + gates - summed;
  }
  /// The gates whose input term and whose recurrent term a value takes. Negative for none.
  UNSPOOL_ANYWHERE constexpr int input_gate(int value) const { return value < gates ? value : -1; }
  UNSPOOL_ANYWHERE constexpr int recurrent_gate(int value) const {
    if (value < summed) return value;
    return value >= gates && value < values() ? value - gates + summed : -1;
  }
  /// A unit's values that are normalised: its gates, and its c.
  UNSPOOL_ANYWHERE constexpr int norms() const { return normalised ? gates + has_c() : 0; }
};

/// Each cell specialises this with its `shape`, and the equations of one step of one unit. They are
/// written over `Math::Vector`, one number or several, whose `sigmoid` and `tanh` `Math` gives.
///
/// - `activate(values)` turns the sums into what the other equations read, which a tape keeps.
/// - `state(values, before)` is the new c, or h if there is no c. `before` is what was carried.
/// - `state_slopes(values, before, slopes)` gives its derivative by each sum, and returns that by
///   `before`.
///
/// A cell with a c makes h from it and the last value, which the state does not read.
///
/// - `output(values, c)` is h.
/// - `output_slopes(values, c, slopes)` gives its derivative by the last sum, and returns that by
/// c.
template <Cell, class Math>
struct Equations {};

}  // namespace unspool::cells
