// Attention on cuDNN's fused kernels. The tape holds the softmax statistics, always row-major:
// releases before 9.26 ignore any other strides. A plain tape holds them converted.
#include <cstring>

#include "base/cache.h"
#include "base/dropout.h"
#include "cudnn/descriptors.h"
#include "cudnn/engine.h"
#include "cudnn/limits.h"
#include "cudnn/sdpa_graph.h"
#include "engine/gpu_rates.h"
#include "engine/trace.h"
#include "gpu/lengths.h"
#include "gpu/masks.h"

namespace unspool::cudnn {
namespace {

/// A refusal is remembered too, since finding it out can take as long as building.
struct Plan {
  std::unique_ptr<SdpaGraph> graph;
  std::string refusal;
};

Index bits_of(double value) {
  Index bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

std::shared_ptr<Plan> plan_for(cudnnHandle_t handle, const AttentionProblem& p,
                               const Ports& ports) {
  static Cache<Plan>& plans = *new Cache<Plan>(2048);
  Key key = key_of(p.device.index, p.dtype, p.left, p.right, bits_of(p.scale),
                   bits_of(p.dropout.probability));
  key.reserve(key.size() + ports.size() * (1 + 2 * Dims::max_rank));
  for (const ConstTensor& t : ports) {
    key.push_back(t.shape.rank());
    key.insert(key.end(), t.shape.begin(), t.shape.end());
    key.insert(key.end(), t.strides.begin(), t.strides.end());
  }
  const auto plan = plans.get(key, [&] {
    auto made = std::make_shared<Plan>();
    try {
      made->graph = SdpaGraph::build(handle, p, ports);
    } catch (const Unsupported& declined) {
      made->refusal = declined.what();
    }
    return made;
  });
  if (!plan->graph) throw Unsupported(plan->refusal);
  return plan;
}

class Pass {
 public:
  Pass(const AttentionProblem& p, const AttentionOperands& data, void* stats, Workspace& workspace)
      : p_(p), workspace_(workspace), handle_(p.device, workspace.stream()) {
    ports_[port::q] = readable(data.q);
    ports_[port::k] = readable(data.k);
    ports_[port::v] = readable(data.v);
    if (stats) {
      ports_[port::stats] = {stats, DType::float32, p.device, {p.batch, p.heads, p.queries, 1}};
    }
    if (data.mask) add_bias(data.mask);
    if (needs_lengths(library().release, p)) add_lengths(data);
    if (p.dropout.probability > 0) add_seed();
  }

  void forward(const Tensor& out) {
    const Tensor staged = writable(out);
    ports_[port::out] = staged;
    const auto plan = plan_for(handle_, p_, ports_);
    // The backward pass has limits of its own, and by then no other engine could take over.
    if (p_.training) plan_for(handle_, p_, with_gradients(ports_));
    run(*plan, "fused_forward");
    deliver(out, staged, q_lengths_);
  }

  void backward(const Attention::Backward& data) {
    ports_[port::out] = readable(data.out);
    ports_[port::dout] = readable(data.incoming);
    if (assumes_output_strides(library().release) &&
        ports_[port::dout].strides != ports_[port::out].strides) {
      ports_[port::out] = row_major(ports_[port::out]);
      ports_[port::dout] = row_major(ports_[port::dout]);
    }
    const Tensor dq = writable(data.gradients.q), dk = writable(data.gradients.k),
                 dv = writable(data.gradients.v);
    ports_[port::dq] = dq;
    ports_[port::dk] = dk;
    ports_[port::dv] = dv;
    run(*plan_for(handle_, p_, ports_), "fused_backward");
    deliver(data.gradients.q, dq, q_lengths_);
    deliver(data.gradients.k, dk, kv_lengths_);
    deliver(data.gradients.v, dv, kv_lengths_);
  }

 private:
  void run(const Plan& plan, std::string_view algorithm) {
    const Span span("cudnnBackendExecute", "cudnn", algorithm, p_, workspace_.stream());
    plan.graph->run(handle_, ports_, workspace_);
  }

  /// The kernels move 16 bytes at a time, and do not check.
  static bool fits(const ConstTensor& t) { return has_aligned_rows(t, 16); }

  ConstTensor readable(const ConstTensor& t) {
    return fits(t) ? t : ConstTensor(workspace_.clone(t));
  }

  Tensor writable(const Tensor& t) { return fits(t) ? t : workspace_.tensor(t.dtype, t.shape); }

  ConstTensor row_major(const ConstTensor& t) {
    return {workspace_.contiguous(t).data, t.dtype, t.device, t.shape};
  }

  /// cuDNN leaves the rows past a length undefined.
  void deliver(const Tensor& target, const Tensor& staged, const std::int32_t* lengths) const {
    if (staged.data != target.data) assign(target, staged, workspace_.stream());
    if (p_.ragged()) gpu::zero_padding(target, lengths, workspace_.stream());
  }

  void add_bias(const ConstTensor& mask) {
    Dims shape = p_.mask_shape;
    ConstTensor own = mask;
    own.shape = shape;
    if (mask.dtype == p_.dtype && is_contiguous(own) && shape[3] % 8 == 0 && fits(own)) {
      ports_[port::bias] = {mask.data, mask.dtype, mask.device, shape};
      return;
    }
    shape[3] = round_up(shape[3], 8);
    Tensor bias = workspace_.tensor(p_.dtype, shape);
    assign(bias, {}, workspace_.stream());
    bias.shape = p_.mask_shape;
    gpu::write_bias(bias, mask, workspace_.stream());
    ports_[port::bias] = bias;
  }

  /// Each starts on a multiple of 16 bytes.
  ConstTensor integers(const std::int32_t* data, Index size) const {
    return {data, DType::int32, p_.device, {size, 1, 1, 1}};
  }

  /// cuDNN takes no empty sequence. What it makes of a length of 1 there is zeroed afterwards.
  void add_lengths(const AttentionOperands& data) {
    const Index part = round_up(p_.batch, 4);
    auto* own = workspace_.take<std::int32_t>(4 * part);
    std::int32_t* given = p_.lengths_on_gpu ? own + 2 * part : own;
    std::vector<std::int32_t> listed(2 * part);
    for (Index b = 0; b < p_.batch; ++b) {
      listed[b] = static_cast<std::int32_t>(p_.queries_of(b));
      listed[part + b] = static_cast<std::int32_t>(p_.keys_of(b));
    }
    if (!data.q_lengths || !data.kv_lengths) gpu::upload(own, listed, workspace_.stream());
    if (p_.lengths_on_gpu) {
      gpu::gather(
          gpu::AttentionLengths{Numbers::of(data.q_lengths), Numbers::of(data.kv_lengths), p_.batch,
                                p_.queries, p_.keys, p_.left, own, own + part, given, given + part},
          workspace_.stream());
    }
    q_lengths_ = own;
    kv_lengths_ = own + part;
    ports_[port::q_lengths] = integers(given, p_.batch);
    ports_[port::kv_lengths] = integers(given + part, p_.batch);
  }

  void add_seed() {
    std::vector<std::int32_t> words(8);
    const std::uint64_t key = DropoutMask(p_.dropout).key;
    std::memcpy(words.data(), &key, sizeof key);
    auto* uploaded = workspace_.take<std::int32_t>(8);
    gpu::upload(uploaded, words, workspace_.stream());
    if (p_.dropout.seed_address) {
      assign({uploaded, DType::int64, p_.device, {1}},
             {p_.dropout.seed_address, DType::int64, p_.device, {1}}, workspace_.stream());
    }
    ports_[port::seed] = integers(uploaded, 1);
    ports_[port::offset] = integers(uploaded + 4, 1);
  }

  const AttentionProblem& p_;
  Workspace& workspace_;
  Handle handle_;
  Ports ports_;
  const std::int32_t *q_lengths_ = nullptr, *kv_lengths_ = nullptr;
};

class CudnnAttention final : public AttentionEngine {
 public:
  std::string_view name() const override { return "cudnn"; }
  Device::Kind device() const override { return Device::Kind::cuda; }
  std::vector<Algorithm> algorithms() const override { return {{"", false}}; }

  /// Each shape needs a plan for each pass. cuDNN compiles a kernel for it, which takes ten times
  /// as long for a wide head or a single query.
  Estimate estimate(const AttentionProblem& p, int) const override {
    if (size_of(p.dtype) != 2 || p.segmented) return unlikely;
    const GpuRates rates(p);
    const double row = visible_keys(p) * (p.size + p.value_size);
    // However short a sequence is, a multiprocessor takes this long over each 128 of its queries.
    const double blocks = p.batch * p.heads * ceil_div(p.queries, 128);
    const double seconds = 25e-6 + std::max({rates.multiplying(p.batch * p.heads * p.queries * row),
                                             rates.moving(p.batch * p.kv_heads * row),
                                             2.2e-6 * blocks / rates.multiprocessors()});
    const double plan = p.size > 64 || p.queries == 1 ? 0.5 : 0.05;
    return p.training ? Estimate{4 * seconds, 2.5 * plan} : Estimate{seconds, plan};
  }

  Refusal refusal(const AttentionProblem& p, int) const override {
    if (const Refusal refusal = unavailable(p.device)) return refusal;
    return attention_refusal(library().release, gpu::properties(p.device).architecture, p);
  }

  std::shared_ptr<void> forward(const AttentionProblem& p, int, const Attention::Forward& data,
                                Workspace& workspace) const override {
    const Index rows = p.training ? p.batch * p.heads * p.queries : 0;
    const auto stats = workspace.keep(rows * 4);
    Pass(p, data, stats.get(), workspace).forward(data.out);
    if (!p.plain_tape) return stats;
    const auto tape = workspace.tape(softmax_tape(p.dtype).of(rows));
    gpu::softmax_from_logarithms(tape.get(), static_cast<float*>(stats.get()), rows,
                                 workspace.stream());
    return tape;
  }

  void backward(const AttentionProblem& p, int, const Attention::Backward& data, void* tape,
                Workspace& workspace) const override {
    const Index rows = p.batch * p.heads * p.queries;
    float* stats = p.plain_tape ? workspace.take<float>(rows) : static_cast<float*>(tape);
    if (p.plain_tape) gpu::logarithms_from_softmax(stats, tape, rows, workspace.stream());
    Pass(p, data, stats, workspace).backward(data);
  }
};

}  // namespace

const AttentionEngine& attention_engine() {
  static const CudnnAttention engine;
  return engine;
}

}  // namespace unspool::cudnn
