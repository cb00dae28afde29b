// The LSTM, with a norm over its gates' sums and another over its c.
#pragma once

#include "cells/lstm.h"

namespace unspool::cells {

template <class Math>
struct Equations<Cell::layer_norm_lstm, Math> : Equations<Cell::lstm, Math> {
  static constexpr Shape shape{"layer_norm_lstm", 4, 4, Carried::c, true};
};

}  // namespace unspool::cells
