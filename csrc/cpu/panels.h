// Weights rearranged for the time loop.
//
// BLAS would repack the recurrent weights at every step, which for a small batch costs more than
// the product. So they are packed once a call, and each thread keeps to its own columns, which
// then stay in its cache.
#pragma once

#include "cpu/blas.h"
#include "cpu/kernels.h"
#include "cpu/team.h"
#include "engine/workspace.h"

namespace unspool::cpu {

/// A thread's part of a [batch, columns] result, the same at every step.
struct Patch {
  Range rows, columns;

  Patch(Member me, Index batch, Index width, Index panel_width) {
    Index across = std::min<Index>(me.count, ceil_div(width, panel_width));
    if (batch > 1) {
      while (me.count % across) --across;
    }
    const Index down = me.count / across;
    rows = part_of(batch, down, me.index / across);
    columns = part_of(width, across, me.index % across, panel_width);
  }

  /// Its rows among the first `active`.
  Range rows_below(Index active) const {
    return {std::min(rows.begin, active), std::min(rows.end, active)};
  }
};

template <class T>
void clear(Matrix<T> m, Range rows, Range columns) {
  for (Index r = rows.begin; r < rows.end; ++r) {
    std::fill_n(m.row(r) + columns.begin, columns.size(), T{0});
  }
}

/// The right-hand side of a product: `groups` matrices of [depth, width], side by side.
template <class T>
class Panels {
 public:
  Panels(Index depth, Index width, Index groups, Workspace& workspace)
      : depth_(depth),
        width_(width),
        groups_(groups),
        panels_(ceil_div(width, kernels_.panel_width)),
        data_(workspace.take<T>(groups * panels_ * depth * kernels_.panel_width + slack)) {
    data_ += (64 - reinterpret_cast<std::uintptr_t>(data_) % 64) / sizeof(T);
  }

  void pack(Matrix<const T> source) {
    const Index wide = kernels_.panel_width;
    const int threads = threads_for(static_cast<double>(8 * groups_ * width_ * depth_));
    in_team(threads, [&](Member me) {
      const Range own = part_of(panels_, me.count, me.index);
      for (Index index = own.begin; index < own.end; ++index) {
        for (Index group = 0; group < groups_; ++group) {
          pack_panel(panel(group, index), source.from(0, group * width_ + index * wide),
                     std::min(wide, width_ - index * wide));
        }
      }
    });
  }

  /// out[r][columns] += row(r) x one group, for each r of `rows`.
  template <class Row>
  void multiply(Matrix<T> out, Range rows, Range columns, Index group, Row row) const {
    const Index wide = kernels_.panel_width;
    constexpr Index most = 96;
    const T* pointers[most];
    for (Index first = rows.begin; first < rows.end; first += most) {
      const Index count = std::min(most, rows.end - first);
      for (Index r = 0; r < count; ++r) pointers[r] = row(first + r);
      for (Index c = columns.begin; c < columns.end; c += wide) {
        kernels_.multiply(out.row(first) + c, out.stride, pointers, count, panel(group, c / wide),
                          depth_, columns.end - c);
      }
    }
  }

 private:
  /// Room to start on a cache line.
  static constexpr Index slack = 16;

  T* panel(Index group, Index index) const {
    return data_ + (group * panels_ + index) * depth_ * kernels_.panel_width;
  }

  void pack_panel(T* to, Matrix<const T> from, Index columns) const {
    const Index wide = kernels_.panel_width;
    if (columns < wide) std::fill_n(to, depth_ * wide, T{0});
    if (!from.transposed) {
      for (Index k = 0; k < depth_; ++k) std::copy_n(from.row(k), columns, to + k * wide);
      return;
    }
    constexpr Index block = 64;  // So that what is written stays in the first cache.
    for (Index first = 0; first < depth_; first += block) {
      const Index end = std::min(depth_, first + block);
      for (Index c = 0; c < columns; ++c) {
        for (Index k = first; k < end; ++k) to[k * wide + c] = from.row(c)[k];
      }
    }
  }

  const Kernels<T>& kernels_ = kernels<T>();
  Index depth_, width_, groups_, panels_;
  T* data_;
};

}  // namespace unspool::cpu
