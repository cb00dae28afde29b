// The list of cells. Each is a struct with a `shape`, and the equations of one step of one unit.
// They are written over a type `V`, a scalar or a vector, whose `sigmoid` and `tanh` `Math` gives.
//
// `forward(values, carried)` turns the sums in `values` into what `backward` needs, advances
// `carried` by a step, and returns h.
//
// `backward(values, carried, dh, dc)` turns those values into the gradients of the sums. `carried`
// is what `forward` was given, and `dc` the gradient of the new c, if there is one. It returns the
// gradient of `carried`, but for what passes through the recurrent weights.
#pragma once

#include "cells/gru.h"
#include "cells/lstm.h"
#include "cells/plain.h"
#include "unspool/recurrent.h"

namespace unspool::cells {

/// Calls `run` with the struct of a cell.
template <class Run>
UNSPOOL_INLINE constexpr auto with_cell(Cell cell, Run run) {
  if (cell == Cell::lstm) return run(Lstm{});
  if (cell == Cell::gru) return run(Gru{});
  if (cell == Cell::tanh) return run(Tanh{});
  return run(Relu{});
}

constexpr Shape shape_of(Cell cell) {
  return with_cell(cell, [](auto each) { return each.shape; });
}

}  // namespace unspool::cells
