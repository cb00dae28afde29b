#include "cudnn/limits.h"

#include <limits>

#include "cudnn/known.h"
#include "engine/packing.h"

namespace unspool::cudnn {
namespace {

constexpr Index max_elements = std::numeric_limits<std::int32_t>::max();
constexpr Index max_steps = 65535;

Index longest_piece(const RnnProblem& p) {
  const Packing packing(p);
  return packing.pieces() ? packing.longest() : 0;
}

/// What the descriptors refuse.
Refusal rnn_limit(Release release, const RnnProblem& p, RnnAlgorithm algorithm) {
  if (p.dtype == DType::bfloat16 && release < Release{9, 13, 0}) {
    return text("the RNNs of cuDNN ", release, " have no bfloat16, which came in 9.13");
  }
  const Index pieces = p.batch + static_cast<Index>(p.resets.size());
  // 7.6 does not check the size of a single layer's state. A precaution covers that.
  const Index slots = p.layers * p.directions;
  if ((release.major >= 8 || slots > 1) &&
      slots * pieces > max_elements / std::max(p.hidden, p.state())) {
    return "its states hold fewer than 2^31 elements";
  }
  // 7.6 finds the rest out only when it runs.
  if (release.major < 8) return {};
  if (p.steps > max_steps && longest_piece(p) > max_steps) return "it takes at most 65,535 steps";
  if (algorithm == RnnAlgorithm::standard) return {};
  if (!p.bias || p.projection) return "a persistent algorithm needs biases, and no projection";
  if (p.dtype == DType::float64 && algorithm != RnnAlgorithm::persist_dynamic) {
    return "a static persistent algorithm has no float64";
  }
  return {};
}

/// What they accept, but we do not ask of it.
Refusal rnn_precaution(Release release, const RnnProblem& p, RnnAlgorithm algorithm,
                       bool cublas_pinned) {
  if (p.deterministic && fault::nondeterministic_rnn.affects(release) && !cublas_pinned) {
    return text("cuDNN ", release, " is deterministic only with CUBLAS_WORKSPACE_CONFIG=:4096:2");
  }
  const Index widest = std::max({p.input, p.output(), p.gates() * p.hidden});
  const Index pieces = p.batch + static_cast<Index>(p.resets.size());
  if (std::max(p.steps, p.layers * p.directions) * pieces > max_elements / widest) {
    return "its kernels are not known to index 2^31 elements";
  }
  if (algorithm == RnnAlgorithm::persist_dynamic && !p.resets.empty()) {
    return "with resets it would compile a kernel for each number of pieces";
  }
  return {};
}

/// What cudnn-frontend or the descriptors refuse.
Refusal attention_limit(Release release, int architecture, const AttentionProblem& p) {
  if (release < Release{8, 9, 7}) return text("cuDNN ", release, " has no fused attention");
  if (fault::attention_refused.affects(release)) return text("attention is faulty in ", release);
  if (architecture < 80) return "fused attention needs sm_80 or later";
  if (p.size % 8 || p.value_size % 8) return "the head size must be a multiple of 8";
  if (p.queries == 1 && p.bounded_right() && release < Release{9, 9, 1}) {
    return "up to 9.9 a single query must see all the keys";
  }
  if (p.bounded_left() && p.queries > p.keys && !needs_lengths(release, p)) {
    return "a window needs at least as many keys as queries";
  }
  if (p.bounded_left() && release < Release{9, 10, 2} &&
      (!p.bounded_right() || p.masked() || p.dropout.probability > 0)) {
    return "before 9.10.2 a window needs a right side, and neither a mask nor dropout";
  }
  return {};
}

/// Lengths on the GPU are cut there so that it has none.
bool has_blind_query(const AttentionProblem& p) {
  if (p.lengths_on_gpu) return false;
  for (Index b = 0; b < (p.ragged() ? p.batch : 1); ++b) {
    if (p.queries_of(b) == 0 || p.keys_of(b) == 0) return true;
    if (p.queries_of(b) - 1 - p.left >= p.keys_of(b)) return true;
  }
  return false;
}

/// What is refused when a plan is built, or only by some releases, or would be done badly.
Refusal attention_precaution(Release release, int architecture, const AttentionProblem& p) {
  if (p.dtype != DType::float16 && p.dtype != DType::bfloat16) {
    return "fused attention takes float16 or bfloat16";
  }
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
  return {};
}

Refusal mask_refusal(Release release, const AttentionProblem& p) {
  if (!p.masked()) return {};
  // Its softmax statistic is one logarithm, in which a huge term rounds the row's sum away. And at
  // bfloat16's lowest number, which float16 is far from, the forward pass gives zeros.
  if (p.additive_mask && (p.training || p.dtype == DType::bfloat16)) {
    return "it is wrong where an additive mask lowers a whole row by much, as with -1e9; "
           "a boolean mask is safe";
  }
  if (release < Release{9, 14, 0}) {
    return "before 9.14 it is not known to give zeros for a fully masked row";
  }
  if (p.mask_shape[2] != p.queries || p.mask_shape[3] != p.keys) {
    return "a mask that is broadcast over queries or keys would have to be expanded";
  }
  return {};
}

Refusal attention_fault(Release release, int architecture, const AttentionProblem& p) {
  const auto faulty = [&](const char* what) { return text(what, " is faulty in ", release); };
  if (fault::attention_on_sm120.affects(release) && architecture / 10 == 12) {
    return faulty("attention on sm_120");
  }
  if (fault::attention_dropout.affects(release) && p.dropout.probability > 0) {
    return faulty("attention with dropout");
  }
  if (fault::attention_window.affects(release) && p.bounded_left() && p.right != 0 &&
      p.keys > 1024) {
    return faulty("a non-causal window over more than 1,024 keys");
  }
  if (fault::attention_unequal_heads.affects(release) && architecture == 90 && p.training &&
      p.size != p.value_size && std::min(p.size, p.value_size) >= 128 &&
      !(p.size == 192 && p.value_size == 128)) {
    return faulty("training on sm_90 with unequal head sizes of 128 and more");
  }
  return {};
}

}  // namespace

Refusal gpu_refusal(Release release, int architecture) {
  const auto own = std::find_if(std::rbegin(architectures), std::rend(architectures),
                                [&](const Architectures& each) { return release >= each.since; });
  if (architecture >= own->oldest && architecture <= own->newest) return {};
  return text("cuDNN ", release, " does not support this GPU (sm_", architecture, ")");
}

Refusal rnn_refusal(Release release, const RnnProblem& p, RnnAlgorithm algorithm,
                    bool cublas_pinned) {
  if (!has_cell(p.cell)) return text("cuDNN has no ", p.shape().name, " cell");
  if (const Refusal refusal = rnn_limit(release, p, algorithm)) return refusal;
  return rnn_precaution(release, p, algorithm, cublas_pinned);
}

Refusal attention_refusal(Release release, int architecture, const AttentionProblem& p) {
  if (p.segmented) return "it takes no segments";
  if (const Refusal refusal = attention_limit(release, architecture, p)) return refusal;
  if (const Refusal refusal = attention_precaution(release, architecture, p)) return refusal;
  if (const Refusal refusal = mask_refusal(release, p)) return refusal;
  return attention_fault(release, architecture, p);
}

bool reads_lengths_on_gpu(Release release) {
  return release.major == 8 && release < Release{8, 9, 1};
}

bool leaks_work_from_stream(Release release, Index directions) {
  return directions == 2 && fault::unsynchronised_rnn_backward.affects(release);
}

// Without lengths, the backward pass of these releases reads keys up to a multiple of 128.
bool needs_lengths(Release release, const AttentionProblem& p) {
  return p.ragged() ||
         (p.training && p.keys % 128 != 0 && fault::attention_reads_past_keys.affects(release));
}

bool assumes_output_strides(Release release) {
  return fault::attention_gradient_strides.affects(release);
}

bool is_not_supported(Release release, int status) {
  constexpr int arch_mismatch = 6, not_supported = 9, prerequisite_missing = 11;
  if (release.major >= 9) return status / 1000 == 3;
  return status == arch_mismatch || status == not_supported || status == prerequisite_missing;
}

bool is_out_of_memory(Release release, int status) {
  return release.major >= 9 ? status == 4003 || status == 4004 : status == 2;
}

}  // namespace unspool::cudnn
