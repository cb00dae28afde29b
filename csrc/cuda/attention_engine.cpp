#include <cmath>
#include <limits>

#include "cuda/attention_launch.h"
#include "cuda/engine.h"
#include "engine/gpu_rates.h"
#include "engine/trace.h"
#include "gpu/lengths.h"
#include "gpu/masks.h"
#include "gpu/runtime.h"

namespace unspool::cuda {
namespace {

template <class Void>
Matrices<Void> matrices(const View<Void>& t) {
  return {t.data, t.strides[0], t.strides[1], t.strides[2]};
}

Launch launch_of(const AttentionProblem& p, Stream stream) {
  return {arithmetic_for(p), gpu::properties(p.device).shared_bytes, stream};
}

const std::int32_t* lengths_of(const AttentionProblem& p, const AttentionOperands& data,
                               Workspace& workspace) {
  auto* lengths = workspace.take<std::int32_t>(2 * p.batch);
  std::vector<std::int32_t> listed(p.q_lengths.begin(), p.q_lengths.end());
  listed.insert(listed.end(), p.kv_lengths.begin(), p.kv_lengths.end());
  gpu::upload(lengths, listed, workspace.stream());
  if (!p.lengths_on_gpu) return lengths;
  gpu::gather(gpu::AttentionLengths{Numbers::of(data.q_lengths), Numbers::of(data.kv_lengths),
                                    p.batch, p.queries, p.keys, p.left, lengths, lengths + p.batch,
                                    nullptr, nullptr},
              workspace.stream());
  return lengths;
}

AttentionArgs args_of(const AttentionProblem& p, const AttentionOperands& data, void* tape,
                      Workspace& workspace) {
  AttentionArgs args{};
  args.q = matrices(data.q);
  args.k = matrices(data.k);
  args.v = matrices(data.v);
  args.dtype = p.dtype;
  args.aligned =
      has_aligned_rows(data.q, 16) && has_aligned_rows(data.k, 16) && has_aligned_rows(data.v, 16);
  args.mask = data.mask.data;
  args.mask_dtype = data.mask.dtype;
  std::copy(data.mask.strides.begin(), data.mask.strides.end(), args.mask_strides);
  if (p.ragged()) args.lengths = lengths_of(p, data, workspace);
  args.softmax = static_cast<Softmax*>(tape);
  args.batch = static_cast<int>(p.batch);
  args.heads = static_cast<int>(p.heads);
  args.group = static_cast<int>(p.group());
  args.queries = static_cast<int>(p.queries);
  args.keys = static_cast<int>(p.keys);
  args.size = static_cast<int>(p.size);
  args.value_size = static_cast<int>(p.value_size);
  args.left = static_cast<int>(p.left);
  args.right = static_cast<int>(p.right);
  args.scale = static_cast<float>(p.scale);
  args.dropout = DropoutMask(p.dropout);
  return args;
}

/// The tiles give the padding weights of zero, which do not cancel a NaN among the other rows.
void zero_padding(const AttentionProblem& p, const Tensor& t, const std::vector<Index>& lengths,
                  const std::int32_t* on_gpu, Stream stream) {
  const auto is_short = [&](Index length) { return length < t.shape[2]; };
  if (p.lengths_on_gpu || std::any_of(lengths.begin(), lengths.end(), is_short)) {
    gpu::zero_padding(t, on_gpu, stream);
  }
}

class CudaAttention final : public AttentionEngine {
 public:
  std::string_view name() const override { return "cuda"; }
  Device::Kind device() const override { return Device::Kind::cuda; }

  /// A block passes over its tiles of keys one after the other, however few its queries are.
  Estimate estimate(const AttentionProblem& p, int) const override {
    const GpuRates rates(p);
    const double tiles = std::ceil(visible_keys(p) / tile_rows), width = p.size + p.value_size;
    const double blocks = p.batch * p.heads * ceil_div(p.queries, tile_rows);
    const double busy = 4.2 * rates.multiplying(blocks * tiles * tile_rows * tile_rows * width);
    return {(p.training ? 5 : 1) * (4e-6 + std::max(busy, tiles * width * 26e-9))};
  }

  Refusal refusal(const AttentionProblem& p, int) const override {
    if (const Refusal refusal = unavailable(p.device)) return refusal;
    const Index tiles = ceil_div(std::max(p.queries, p.keys), tile_rows) *
                        ceil_div(std::max(p.size, p.value_size), 64);
    if (tiles > 0 && p.batch * p.heads > std::numeric_limits<int>::max() / tiles) {
      return "it needs more than 2^31 blocks";
    }
    return {};
  }

  std::shared_ptr<void> forward(const AttentionProblem& p, int, const Attention::Forward& data,
                                Workspace& workspace) const override {
    const Index rows = p.training ? p.batch * p.heads * p.queries : 0;
    const auto tape = workspace.tape(softmax_tape(p.dtype).of(rows));
    AttentionArgs args = args_of(p, data, tape.get(), workspace);
    args.out = matrices(data.out);
    const Stream stream = workspace.stream();
    const Span span("attention_forward", name(), "", p, stream);
    p.dtype == DType::float64 ? launch_forward_float64(args, p.scale, stream)
                              : launch_forward(args, launch_of(p, stream));
    zero_padding(p, data.out, p.q_lengths, args.lengths, stream);
    return tape;
  }

  void backward(const AttentionProblem& p, int, const Attention::Backward& data, void* tape,
                Workspace& workspace) const override {
    AttentionArgs args = args_of(p, data, tape, workspace);
    args.out_in = matrices(data.out);
    args.dout = matrices(data.incoming);
    args.aligned = args.aligned && has_aligned_rows(data.incoming, 16);
    args.dq = matrices(data.gradients.q);
    args.dk = matrices(data.gradients.k);
    args.dv = matrices(data.gradients.v);
    args.delta = static_cast<float*>(workspace.take(p.batch * p.heads * p.queries * sum_bytes(p)));
    const Stream stream = workspace.stream();
    const Span span("attention_backward", name(), "", p, stream);
    p.dtype == DType::float64 ? launch_backward_float64(args, p.scale, stream)
                              : launch_backward(args, launch_of(p, stream));
    if (!p.ragged()) return;
    zero_padding(p, data.gradients.q, p.q_lengths, args.lengths, stream);
    zero_padding(p, data.gradients.k, p.kv_lengths, args.lengths + p.batch, stream);
    zero_padding(p, data.gradients.v, p.kv_lengths, args.lengths + p.batch, stream);
  }

 private:
  static Index sum_bytes(const AttentionProblem& p) { return p.dtype == DType::float64 ? 8 : 4; }
};

}  // namespace

Refusal unavailable(Device device) { return gpu::unusable(device); }

const AttentionEngine& attention_engine() {
  static const CudaAttention engine;
  return engine;
}

}  // namespace unspool::cuda
