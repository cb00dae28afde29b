// Copies that are ordered on a stream and never wait for it.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/workspace.h"

namespace unspool::gpu {

/// Puts numbers on the GPU as the arguments of a kernel. Unlike a copy from pageable memory, that
/// cannot block, needs the host's values no longer than the call, and can be captured in a graph.
std::int32_t* upload(const std::vector<std::int32_t>& values, Workspace& workspace);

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
