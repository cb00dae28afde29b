#include <limits>

#include "cuda/attention_launch.h"
#include "cuda/engine.h"
#include "engine/trace.h"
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
  if (p.ragged()) {
    std::vector<std::int32_t> lengths(p.q_lengths.begin(), p.q_lengths.end());
    lengths.insert(lengths.end(), p.kv_lengths.begin(), p.kv_lengths.end());
    args.lengths = workspace.upload(lengths);
  }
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

class CudaAttention final : public AttentionEngine {
 public:
  std::string_view name() const override { return "cuda"; }

  Refusal refusal(const AttentionProblem& p) const override {
    if (const Refusal refusal = unavailable(p.device)) return refusal;
    if (p.dtype == DType::float64) return "attention on the GPU has no float64";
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
    const auto tape = workspace.keep(rows * static_cast<Index>(sizeof(Softmax)));
    AttentionArgs args = args_of(p, data, tape.get(), workspace);
    args.out = matrices(data.out);
    const Span span("attention_forward", name(), "", p, workspace.stream());
    launch_forward(args, launch_of(p, workspace.stream()));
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
    args.delta = workspace.take<float>(p.batch * p.heads * p.queries);
    const Span span("attention_backward", name(), "", p, workspace.stream());
    launch_backward(args, launch_of(p, workspace.stream()));
  }
};

}  // namespace

Refusal unavailable(Device device) { return gpu::unusable(device); }

const AttentionEngine& attention_engine() {
  static const CudaAttention engine;
  return engine;
}

}  // namespace unspool::cuda
