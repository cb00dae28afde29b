#include <cmath>
#include <limits>

#include "cuda/engine.h"
#include "cuda/pipeline.h"
#include "engine/gpu_rates.h"
#include "engine/trace.h"
#include "gpu/lengths.h"
#include "gpu/runtime.h"

namespace unspool::cuda {
namespace {

template <class Void>
Matrices<Void> matrices(const View<Void>& t) {
  return {t.data, t.strides[0], t.strides[1], t.strides[2]};
}

Launch launch_of(const AttentionProblem& p, Stream stream) {
  const gpu::Properties& gpu = gpu::properties(p.device);
  return {arithmetic_for(p), gpu.shared_bytes, gpu.cache_bytes, p.bounded_right(), stream};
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
  args.gain = static_cast<float>(args.dropout.gain);
  if (data.segments) find_segments(args, data.segments, workspace);
  return args;
}

class CudaAttention final : public AttentionEngine {
 public:
  std::string_view name() const override { return "cuda"; }
  Device::Kind device() const override { return Device::Kind::cuda; }

  /// A block passes over its tiles of keys one after the other, however few its queries are.
  Estimate estimate(const AttentionProblem& p, int) const override {
    const GpuRates rates(p);
    if (const auto plan = plan_pipeline(p, Sum::out)) {
      const double width = 2 * plan->size, height = plan->height;
      const double rows = height * plan->owned * plan->order.tiles * p.batch * p.kv_heads;
      const double busy =
          1.3 * rates.multiplying(rows * std::ceil(visible_keys(p) / height) * height * width);
      const double moved = p.batch * (p.heads * p.queries + p.kv_heads * p.keys) * width;
      const double longest = visible_keys(p) / int{plan->order.splits} * (4e-9 + width * 30e-12);
      const double masking = p.masked() ? 2 : 1;
      return {(p.training ? 4.5 : 1) *
              (8e-6 + std::max(masking * std::max(busy, longest), rates.moving(moved)))};
    }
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
    if (auto plan = plan_pipeline(p, Sum::out)) {
      pipelined_forward(args, *plan, data, workspace);
    } else {
      p.dtype == DType::float64 ? launch_forward_float64(args, p.scale, stream)
                                : launch_forward(args, launch_of(p, stream));
    }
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
    args.recalled = workspace.take<Recalled>(p.batch * p.heads * p.queries);
    const Stream stream = workspace.stream();
    const Span span("attention_backward", name(), "", p, stream);
    auto queries = plan_pipeline(p, Sum::dq), keys = plan_pipeline(p, Sum::dk_and_dv);
    if (queries && keys) return pipelined_backward(args, *queries, *keys, data, workspace);
    p.dtype == DType::float64 ? launch_backward_float64(args, p.scale, stream)
                              : launch_backward(args, launch_of(p, stream));
  }
};

}  // namespace

Refusal unavailable(Device device) { return gpu::unusable(device); }

const AttentionEngine& attention_engine() {
  static const CudaAttention engine;
  return engine;
}

}  // namespace unspool::cuda
