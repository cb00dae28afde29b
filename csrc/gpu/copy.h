// Copies that are ordered on a stream and never wait for it.
#pragma once

#include <vector>

#include "base/views.h"
#include "unspool/context.h"

namespace unspool::gpu {

/// Fills a row-major matrix from one of another size: their top left corners meet, and the rest is
/// zero.
void copy_corner(const Tensor& target, const void* source, Index rows, Index columns,
                 Stream stream);

struct Segment {
  void* target;
  const void* source;
  Index bytes;
};

/// Many copies in few launches. Addresses and sizes are multiples of 2.
void copy_segments(const std::vector<Segment>& segments, Stream stream);

}  // namespace unspool::gpu
