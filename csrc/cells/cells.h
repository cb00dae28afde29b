// The list of cells. shape.h says what each one defines.
#pragma once

#include <type_traits>

#include "cells/gru.h"
#include "cells/layer_norm_gru.h"
#include "cells/layer_norm_lstm.h"
#include "cells/lstm.h"
#include "cells/plain.h"

namespace unspool::cells {

/// For code that needs only the shapes.
struct NoMath {
  using Vector = float;
};

template <int first = 0, class = void>
constexpr int count = first;
template <int first>
constexpr int count<first, std::void_t<decltype(Equations<Cell{first}, NoMath>::shape)>> =
    count<first + 1>;

/// Calls `run` with a value of the cell's `Equations`.
template <class Math, int first = 0, class Run>
UNSPOOL_INLINE constexpr auto with_cell(Cell cell, Run run) {
  if constexpr (first + 1 < count<>) {
    if (cell != Cell{first}) return with_cell<Math, first + 1>(cell, run);
  }
  return run(Equations<Cell{first}, Math>{});
}

constexpr Shape shape_of(Cell cell) {
  return with_cell<NoMath>(cell, [](auto equations) { return decltype(equations)::shape; });
}

}  // namespace unspool::cells
