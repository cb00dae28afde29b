// How the sweeps of a layer are shared among threads, and the memory that they need.
//
// A *group* of threads takes one direction of a part of the batch, and never waits for another
// group. Within it each thread owns some units, whose weights then stay in its own cache, and all
// meet once a step.
#pragma once

#include "cpu/team.h"
#include "engine/recurrent.h"

namespace unspool::cpu {

/// The most sequences for which a step goes by bands.
constexpr Index banded_rows = 4;

/// A matrix in scratch memory. Both count values.
struct Place {
  Index offset = -1, stride = 0;
};

/// It follows from the shapes and the number of threads alone.
struct Plan {
  Plan(const RnnProblem& problem, Index layer, bool backward, Index threads);

  /// Directions that run at once, groups for each, and threads in a group.
  Index directions = 1, groups = 1, members = 1;
  /// The most units and values of h that a thread owns, and the multiple at which they are cut.
  Index units = 0, states = 0, grain;
  /// The most sequences that a group takes at a time.
  Index batch = 0;
  /// Forward: the most rows whose input products are made at a time.
  Index chunk = 0;
  /// Forward: the units in a band, if a step is to go by bands and read half of the weights.
  Index band = 0;

  /// The packed weights of each direction and member, `stride` apart, which the groups share. Those
  /// that are not worth packing have no place.
  Place input_panels, recurrent_panels, projection_panels;
  /// Each thread's own, counted from its row of `own`. Forward: the two products, the scratch of
  /// their factors, and the carried state. Backward: the gradients of h, of the cell's output
  /// before a projection, and of c.
  Place own, input_sums, recurrent_sums, turned, dh, d_cell, carried;
  /// Each thread's own too, for a normalised cell. See `Norms`.
  Place norm_scratch, norm_gradients;
  /// Forward: each group's outputs of the cells, before a projection.
  Place unprojected;
  /// Values in all.
  Index scratch = 0;

  Index workers() const { return directions * groups * members; }

 private:
  void divide(const RnnProblem& p, Index at_once, Index parts, Index across);
  bool goes_by_bands(const RnnProblem& p) const;
  double cycles(const RnnProblem& p, Index input) const;
  bool repays_packing(const RnnProblem& p, Index rows, Index depth, Index width) const;
  void lay_out(const RnnProblem& p, Index input, bool backward);
};

}  // namespace unspool::cpu
