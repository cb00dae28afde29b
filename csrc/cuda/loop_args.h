// What the kernel of the tiled and the stepwise loop is given.
#pragma once

#include "cuda/divider.h"
#include "cuda/layer_args.h"
#include "cuda/tile_plan.h"

namespace unspool::cuda {

/// The parts of a step, in the order of the forward pass. The last two are for a projection.
enum class Phase { product, cells, projection, output };

/// A step is counted in the order visited, so the reverse direction's step 0 is the last in time.
/// The last phase of step -1 moves the first state, or its gradient, between the caller and the
/// loop.
struct Turn {
  int step;
  Phase phase;

  UNSPOOL_ANYWHERE bool multiplies() const {
    return phase == Phase::product || phase == Phase::projection;
  }
  UNSPOOL_ANYWHERE bool operator==(Turn other) const {
    return step == other.step && phase == other.phase;
  }

  UNSPOOL_ANYWHERE Turn next(bool backward, Phase last) const {
    if (backward && phase == Phase::product) return {step - 1, last};
    if (!backward && phase == last) return {step + 1, Phase::product};
    return {step, Phase{static_cast<int>(phase) + (backward ? -1 : 1)}};
  }
};

/// [planes, directions, batch, pitch], but that each direction begins on a `stride` of its own.
struct Planes {
  void* data;
  int pitch;
  Index stride;
};

/// One of a step's products: operand x weights = the sum of some terms.
struct ProductArgs {
  /// The tiled loop has two planes of the operand, which the steps use in turn.
  Planes operand, terms;
  int term_count;
  /// Its columns are `gates` of `units` each. Weight [column, k] lies at these strides.
  int gates, units, depth;
  Index column_stride, depth_stride;
  /// The tiled loop's copy of the weights that do not fit in shared memory.
  void* streamed;
  /// Those of its tiling, which every step divides by.
  Divider bands = 1, tiles = 1, parts = 1;
};

struct LoopArgs : LayerArgs {
  Cell cell;
  /// The size of h.
  int state;
  double epsilon;
  /// If not, the plan only shares out the cells, and a launch takes one turn.
  bool tiled;
  TilePlan plan;
  Turn first, last;
  Phase last_phase;
  ProductArgs recurrent, projecting;
  /// [directions, batch, size], in float32 or float64: h and c between steps, or their gradients
  /// but for what the next product adds. Null if nothing reads them.
  void *h, *c;
  /// One for the teams that have the same sequences, `counter_stride` apart.
  unsigned* counters;
  /// The units of a normalised cell, unless registers hold them.
  void* units;
};

constexpr int counter_stride = 32;

using LoopKernel = void (*)(LoopArgs);

/// Each type is compiled apart. A thread takes a `pack` of one unit or four.
template <DType dtype>
LoopKernel loop_kernel(bool backward, int pack);

}  // namespace unspool::cuda
