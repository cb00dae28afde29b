// Finds where each position's segment begins and ends. The segments may have any numbers, in any
// order. A position looks into a stretch only if its number lies within the stretch's range.
#include "base/numbers.h"
#include "cuda/attention_launch.h"
#include "cuda/mma.cuh"
#include "gpu/elements.cuh"

namespace unspool::cuda {
namespace {

/// The positions that a warp takes.
constexpr int segment_stretch = 32;

struct CopySegments {
  Numbers given;
  int length;
  Index *ids, *ranges;

  __device__ void operator()(Index thread) const {
    const Index stretch = thread / segment_stretch,
                stretches = (length + segment_stretch - 1) / segment_stretch;
    const Index b = stretch / stretches,
                position = min(thread - b * stretches * segment_stretch, Index{length - 1});
    Index least = ids[b * length + position] = given.integer(b, position), most = least;
#pragma unroll
    for (int gap = segment_stretch / 2; gap > 0; gap /= 2) {
      least = min(least, __shfl_xor_sync(whole_warp, least, gap));
      most = max(most, __shfl_xor_sync(whole_warp, most, gap));
    }
    if (lane() == 0) ranges[2 * stretch] = least, ranges[2 * stretch + 1] = most;
  }
};

/// A warp takes a stretch, and each of the numbers in it in turn.
struct FindSegments {
  int length;
  const Index *ids, *ranges;
  Sight* sights;

  __device__ void operator()(Index thread) const {
    const int stretches = (length + segment_stretch - 1) / segment_stretch;
    const Index b = thread / segment_stretch / stretches;
    const int position =
        min(static_cast<int>(thread - b * stretches * segment_stretch), length - 1);
    const Index own = ids[b * length + position];
    for (unsigned left = whole_warp; left;) {
      const Index id = __shfl_sync(whole_warp, own, __ffs(left) - 1);
      const Sight sight = find(id, ids + b * length, ranges + 2 * b * stretches, stretches);
      if (own == id) sights[b * length + position] = sight;
      left &= __ballot_sync(whole_warp, own != id);
    }
  }

  __device__ Sight find(Index id, const Index* row, const Index* range, int stretches) const {
    int begin = length, end = 0, count = 0;
#pragma unroll 4
    for (int stretch = lane(); stretch < stretches; stretch += 32) {
      const Index least = range[2 * stretch], most = range[2 * stretch + 1];
      if (id < least || id > most) continue;
      const int first = stretch * segment_stretch, size = min(segment_stretch, length - first);
      unsigned equal = whole_warp >> (segment_stretch - size);
      if (least < most) {
#pragma unroll 16
        for (int i = 0; i < segment_stretch; ++i)
          equal &= ~(unsigned{row[first + min(i, size - 1)] != id} << i);
      }
      if (!equal) continue;
      begin = min(begin, first + __ffs(equal) - 1);
      end = first + segment_stretch - __clz(equal);
      count += __popc(equal);
    }
#pragma unroll
    for (int gap = 16; gap > 0; gap /= 2) {
      begin = min(begin, __shfl_xor_sync(whole_warp, begin, gap));
      end = max(end, __shfl_xor_sync(whole_warp, end, gap));
      count += __shfl_xor_sync(whole_warp, count, gap);
    }
    return {begin, end, count < end - begin};
  }
};

}  // namespace

void find_segments(AttentionArgs& args, const ConstTensor& segments, Workspace& workspace) {
  const Index positions = Index{args.batch} * args.queries;
  const Index stretches = args.batch * ceil_div(args.queries, segment_stretch);
  Index* ids = workspace.take<Index>(positions + 2 * stretches);
  Sight* sights = workspace.take<Sight>(positions);
  gpu::for_each("copying the segments", stretches * segment_stretch, workspace.stream(),
                CopySegments{Numbers::of(segments), args.queries, ids, ids + positions});
  gpu::for_each("finding the segments", stretches * segment_stretch, workspace.stream(),
                FindSegments{args.queries, ids, ids + positions, sights});
  args.segments = ids;
  args.segment_sights = sights;
}

}  // namespace unspool::cuda
