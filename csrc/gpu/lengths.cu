#include "gpu/elements.cuh"
#include "gpu/lengths.h"

namespace unspool::gpu {
namespace {

/// A thread takes a bit, and so a warp a word.
struct GatherRecurrent : RecurrentMasks {
  __device__ Index length(Index sequence) const {
    if (lengths.data) return lengths.length(sequence, steps);
    return length_targets ? length_targets[sequence] : steps;
  }

  __device__ void operator()(Index i) const {
    if (lengths.data && i < batch) length_targets[i] = static_cast<std::int32_t>(length(i));
    if (!reset_bits) return;
    const Index sequence = i / (steps + 1), step = i % (steps + 1);
    const bool marked =
        sequence < batch && step < length(sequence) &&
        (resets.data ? resets.is_nonzero(step, sequence) : reset_bits[i / 32] >> i % 32 & 1);
    const unsigned word = __ballot_sync(~0u, marked);
    if (i % 32 == 0) reset_bits[i / 32] = static_cast<std::int32_t>(word);
  }
};

struct GatherAttention : AttentionLengths {
  __device__ void operator()(Index b) const {
    const Index own_queries = q.data ? q.length(b, queries) : q_targets[b];
    const Index own_keys = kv.data ? kv.length(b, keys) : kv_targets[b];
    const Index reach = own_keys ? own_keys + left : 0;
    const auto seeing = static_cast<std::int32_t>(own_queries < reach ? own_queries : reach);
    const auto seen = static_cast<std::int32_t>(seeing ? own_keys : 0);
    q_targets[b] = seeing;
    kv_targets[b] = seen;
    if (!q_nonzero) return;
    q_nonzero[b] = max(seeing, 1);
    kv_nonzero[b] = max(seen, 1);
  }
};

}  // namespace

void gather(const RecurrentMasks& masks, Stream stream) {
  const Index bits = masks.batch * (masks.reset_bits ? masks.steps + 1 : 1);
  for_each("reading lengths and resets", round_up(bits, 32), stream, GatherRecurrent{masks});
}

void gather(const AttentionLengths& lengths, Stream stream) {
  for_each("reading lengths", lengths.batch, stream, GatherAttention{lengths});
}

}  // namespace unspool::gpu
