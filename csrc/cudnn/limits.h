// What each cuDNN release can do, and its known faults. Every test of the run-time version is
// here. It includes nothing of cuDNN, so that it can be tested for releases that are not at hand.
// Each lane also holds it to its own library, through audit.h.
#pragma once

#include "cudnn/release.h"
#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool::cudnn {

/// `architecture` is a compute capability, as in sm_90.
Refusal gpu_refusal(Release release, int architecture);

/// By their value in `cudnnRNNAlgo_t`.
enum class RnnAlgorithm { standard, persist_static, persist_dynamic, persist_static_small_h };

/// The first four are all that it has.
constexpr bool has_cell(Cell cell) { return cell <= Cell::gru; }

/// `cublas_pinned` is whether CUBLAS_WORKSPACE_CONFIG is set.
Refusal rnn_refusal(Release release, const RnnProblem& problem, RnnAlgorithm algorithm,
                    bool cublas_pinned);

Refusal attention_refusal(Release release, int architecture, const AttentionProblem& problem);

/// Later releases ignore the copy of the lengths that lies on the GPU.
bool reads_lengths_on_gpu(Release release);

/// Bidirectional backward-data runs on streams that the caller's does not wait for.
bool leaks_work_from_stream(Release release, Index directions);

/// Whether the fused kernels must be given lengths, even if every sequence is full.
bool needs_lengths(Release release, const AttentionProblem& problem);

/// The backward pass reads the output's gradient with the strides of the output.
bool assumes_output_strides(Release release);

/// Whether a status means "not supported". 9 renumbered them, and gave each kind sub-codes.
bool is_not_supported(Release release, int status);
bool is_out_of_memory(Release release, int status);

}  // namespace unspool::cudnn
