#include "cudnn/limits.h"

#include <limits>

namespace unspool::cudnn {
namespace {

constexpr Index max_elements = std::numeric_limits<std::int32_t>::max();

bool within(Release release, Release first, Release end) {
  return release >= first && release < end;
}

bool has_blind_query(const AttentionProblem& p) {
  for (Index b = 0; b < (p.ragged() ? p.batch : 1); ++b) {
    if (p.queries_of(b) == 0 || p.keys_of(b) == 0) return true;
    if (p.queries_of(b) - 1 - p.left >= p.keys_of(b)) return true;
  }
  return false;
}

Refusal known_attention_fault(Release release, const AttentionProblem& p) {
  if (within(release, {9, 10, 0}, {9, 10, 2})) return text("attention is faulty in ", release);
  if (within(release, {9, 11, 0}, {9, 14, 0}) && p.dropout.probability > 0) {
    return text("attention with dropout is faulty in ", release);
  }
  if (release == Release{9, 14, 0} && p.bounded_left() && p.right != 0 && p.keys > 1024) {
    return text("a non-causal window over more than 1,024 keys is faulty in ", release);
  }
  return {};
}

Refusal mask_refusal(Release release, const AttentionProblem& p) {
  if (!p.masked()) return {};
  if (release < Release{9, 14, 0}) {
    return "before 9.14 it is not known to give zeros for a fully masked row";
  }
  if (p.mask_shape[2] != p.queries || p.mask_shape[3] != p.keys) {
    return "a mask that is broadcast over queries or keys would have to be expanded";
  }
  return {};
}

}  // namespace

Refusal gpu_refusal(Release release, int architecture) {
  const int oldest = release >= Release{9, 11, 0} ? 75 : 50;
  const int newest = release.major < 8            ? 75
                     : release < Release{8, 6, 0} ? 89
                     : release < Release{9, 7, 0} ? 90
                                                  : std::numeric_limits<int>::max();
  if (architecture >= oldest && architecture <= newest) return {};
  return text("cuDNN ", release, " does not support this GPU (sm_", architecture, ")");
}

Refusal rnn_refusal(Release release, const RnnProblem& p, bool cublas_pinned) {
  if (p.dtype == DType::bfloat16 && release < Release{8, 1, 0}) {
    return text("cuDNN ", release, " has no bfloat16");
  }
  if (p.deterministic && release < Release{8, 1, 0} && !cublas_pinned) {
    return text("cuDNN ", release, " is deterministic only with CUBLAS_WORKSPACE_CONFIG=:4096:2");
  }
  const Index widest = std::max({p.input, p.output(), p.gates() * p.hidden});
  const Index pieces = p.batch + static_cast<Index>(p.resets.size());
  if (std::max(p.steps, p.layers * p.directions) * pieces > max_elements / widest) {
    return "its tensors hold fewer than 2^31 elements";
  }
  return {};
}

Refusal attention_refusal(Release release, int architecture, const AttentionProblem& p) {
  if (release < Release{8, 9, 7}) return text("cuDNN ", release, " has no fused attention");
  if (architecture < 80) return "fused attention needs sm_80 or later";
  if (p.dtype != DType::float16 && p.dtype != DType::bfloat16) {
    return "fused attention takes float16 or bfloat16";
  }
  if (p.size % 8 || p.value_size % 8) return "the head size must be a multiple of 8";
  const Index widest = release.major >= 9 && architecture == 90 ? 256 : 128;
  if (std::max(p.size, p.value_size) > widest) return text("the head size is above ", widest);
  if (p.batch > 65535 || p.heads > 65535) return "the batch and the heads are at most 65,535";
  if (p.keys == 1) return "it needs more than one key";
  if (p.scale <= 0) return "the scale must be positive";
  if (p.deterministic && p.training) {
    return "its deterministic backward pass takes memory quadratic in the length";
  }
  if (release.major < 9 && (p.queries % 64 || p.keys % 64)) {
    return "before 9.0 the lengths must be multiples of 64";
  }
  if (release < Release{9, 2, 0} && (p.bounded_left() || (p.bounded_right() && p.right > 0))) {
    return "sliding windows need 9.2";
  }
  if (has_blind_query(p)) return "a sequence is empty, or a query sees no key";
  if (const Refusal refusal = mask_refusal(release, p)) return refusal;
  return known_attention_fault(release, p);
}

bool reads_lengths_on_gpu(Release release) { return within(release, {8, 0, 0}, {8, 9, 1}); }

bool leaks_work_from_stream(Release release, Index directions) {
  return directions == 2 && release < Release{7, 6, 5};
}

// Without lengths, the backward pass of these releases reads keys up to a multiple of 128.
bool needs_lengths(Release release, const AttentionProblem& p) {
  return p.ragged() || (p.training && p.keys % 128 != 0 && release < Release{9, 15, 1});
}

bool assumes_output_strides(Release release) { return release < Release{9, 5, 1}; }

bool is_not_supported(Release release, int status) {
  constexpr int arch_mismatch = 6, not_supported = 9, prerequisite_missing = 11;
  if (release.major >= 9) return status / 1000 == 3;
  return status == arch_mismatch || status == not_supported || status == prerequisite_missing;
}

bool is_out_of_memory(Release release, int status) {
  return release.major >= 9 ? status == 4003 || status == 4004 : status == 2;
}

}  // namespace unspool::cudnn
