// Which keys a query sees, by causality, windows, lengths and segments. All attention kernels ask
// here.
#pragma once

#include "cuda/attention_launch.h"

namespace unspool::cuda {

/// Of sequence `b`.
struct Lengths {
  int b, queries, keys;

  __device__ Lengths(const AttentionArgs& args, int b)
      : b(b),
        queries(args.lengths ? args.lengths[b] : args.queries),
        keys(args.lengths ? args.lengths[args.batch + b] : args.keys) {}

  __device__ int own(bool transposed) const { return transposed ? keys : queries; }
};

/// The keys that some of the queries from `first` to `last` see, whatever their segments. If
/// `transposed`, the queries that see some of those keys.
template <bool transposed>
__device__ Sight sight_of(const AttentionArgs& args, const Lengths& lengths, int first, int last) {
  const int before = transposed ? args.right : args.left,
            after = transposed ? args.left : args.right;
  const int others = lengths.own(!transposed);
  last = min(last, lengths.own(transposed) - 1);
  return {max(0, first - before), first > last ? 0 : last + 1 + min(after, others - last - 1),
          false};
}

/// The same for one, within its segment.
template <bool transposed>
__device__ Sight sight_of(const AttentionArgs& args, const Lengths& lengths, int position) {
  const Sight all = sight_of<transposed>(args, lengths, position, position);
  if (!args.segments || all.begin >= all.end) return all;
  const Sight own = args.segment_sights[Index{lengths.b} * args.queries + position];
  return {max(all.begin, own.begin), min(all.end, own.end), own.scattered};
}

__device__ inline bool in_one_segment(const AttentionArgs& args, int b, int first, int second) {
  const Index* ids = args.segments + Index{b} * args.queries;
  return ids[first] == ids[second];
}

}  // namespace unspool::cuda
