// One step of one unit of each cell, in full precision. The sweeps have quicker forms of their own.
#pragma once

#include "base/views.h"
#include "unspool/recurrent.h"

namespace unspool::cuda {

/// A unit's gates, in the order of the weights. A GRU's fourth is the recurrent term of gate n.
template <class Real>
struct Gates {
  Real at[4];

  /// Adds a term from each side of the step.
  __device__ void add(Cell cell, int gate, Real input, Real recurrent) {
    const bool apart = cell == Cell::gru && gate == 2;
    at[gate] += apart ? input : input + recurrent;
    if (apart) at[3] += recurrent;
  }
};

/// Unrolled, so that the gates stay in registers.
template <class Run>
__device__ void for_gates(Index gates, Run run) {
#pragma unroll
  for (int gate = 0; gate < 4; ++gate) {
    if (gate < gates) run(gate);
  }
}

template <class Real>
__device__ Real sigmoid(Real x) {
  return 1 / (1 + exp(-x));
}

/// Turns the gates' sums into their values, and returns h. `carried` is a GRU's h, or an LSTM's c,
/// which is updated.
template <class Real>
__device__ Real advance_cell(Cell cell, Gates<Real>& gates, Real& carried) {
  Real(&g)[4] = gates.at;
  if (cell == Cell::tanh) return g[0] = tanh(g[0]);
  if (cell == Cell::relu) return g[0] = g[0] < 0 ? 0 : g[0];
  g[0] = sigmoid(g[0]);
  g[1] = sigmoid(g[1]);
  if (cell == Cell::gru) {
    g[2] = tanh(g[2] + g[0] * g[3]);
    return g[2] + g[1] * (carried - g[2]);
  }
  g[2] = tanh(g[2]);
  g[3] = sigmoid(g[3]);
  carried = g[1] * carried + g[0] * g[2];
  return g[3] * tanh(carried);
}

/// Turns the gates' values into the gradients of their sums. `carried` is what `advance_cell` was
/// given, and `dc` the gradient of an LSTM's new c. Returns the gradient of `carried`, but for what
/// passes through the weights.
template <class Real>
__device__ Real retreat_cell(Cell cell, Gates<Real>& gates, Real carried, Real dh, Real dc) {
  const Real a = gates.at[0], b = gates.at[1], c = gates.at[2], d = gates.at[3];
  if (cell == Cell::lstm) {
    const Real squashed = tanh(b * carried + a * c);
    dc += dh * d * (1 - squashed * squashed);
    gates = {{dc * c * a * (1 - a), dc * carried * b * (1 - b), dc * a * (1 - c * c),
              dh * squashed * d * (1 - d)}};
    return dc * b;
  }
  if (cell == Cell::gru) {
    const Real dn = dh * (1 - b) * (1 - c * c);
    gates = {{dn * d * a * (1 - a), dh * (carried - c) * b * (1 - b), dn, dn * a}};
    return dh * b;
  }
  gates.at[0] = cell == Cell::tanh ? dh * (1 - a * a) : a > 0 ? dh : 0;
  return 0;
}

}  // namespace unspool::cuda
