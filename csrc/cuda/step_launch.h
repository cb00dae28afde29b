// What the kernel for a single recurrent step is given.
#pragma once

#include "cells/shape.h"
#include "cuda/arithmetic.h"

namespace unspool::cuda {

/// One side of the step: [batch, depth] values against [gates * hidden, depth] weights.
struct StepSide {
  /// Null for zeros.
  const void* values;
  Index row_stride;
  const void* weights;
  /// May be null.
  const void* bias;
  int depth;
};

struct StepDirection {
  StepSide input, recurrent;
  /// May be null.
  const void* c0;
  void *h, *c;
  /// This direction's columns of the layer's output.
  void* y;
};

struct StepArgs {
  StepDirection directions[2];
  Index y_stride;
  Cell cell;
  cells::Shape shape;
  DType dtype;
  int batch, hidden;
};

constexpr int step_units = 8, step_rows = 16;

void launch_step(const StepArgs& args, int directions, Arithmetic arithmetic, Stream stream);

}  // namespace unspool::cuda
