// Recurrent operators on cuDNN.
//
// Without dropout, all layers are one stack and one call. With it, each layer is a stack of its
// own and our mask is applied between them: cuDNN's generator is slow to seed, and its masks are
// no function of the seed that another engine or release would share.
#include <cstdlib>
#include <deque>

#include "base/cache.h"
#include "cudnn/engine.h"
#include "cudnn/limits.h"
#include "cudnn/rnn_rows.h"
#include "cudnn/rnn_weights.h"
#include "engine/gpu_rates.h"

namespace unspool::cudnn {
namespace {

constexpr auto sequence = Rows::Kind::sequence, initial = Rows::Kind::initial_state,
               final = Rows::Kind::final_state;

struct RnnPlan {
  RnnPlan(cudnnHandle_t handle, const Stack& stack, cudnnRNNAlgo_t algorithm, int batch)
      : api(RnnApi::make(handle, stack, algorithm, batch)), weights(handle, *api, stack) {}

  std::unique_ptr<RnnApi> api;
  WeightSpace weights;
  /// cuDNN does not promise that two threads may use one descriptor.
  std::mutex mutex;
};

std::shared_ptr<RnnPlan> plan_for(cudnnHandle_t handle, const Stack& stack,
                                  cudnnRNNAlgo_t algorithm, int batch) {
  static Cache<RnnPlan>& plans = *new Cache<RnnPlan>(256);
  const RnnProblem& p = stack.problem;
  const Key key = key_of(p.device.index, p.dtype, p.tf32, p.cell, stack.input(), p.hidden,
                         p.projection, stack.layers, p.directions, p.bias, algorithm,
                         algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC ? batch : 0);
  return plans.get(key, [&] { return std::make_shared<RnnPlan>(handle, stack, algorithm, batch); });
}

/// One stack within a call.
struct Stage {
  Stage(cudnnHandle_t handle, const Stack& stack, cudnnRNNAlgo_t algorithm, const Rows& rows,
        Stream stream)
      : batch(stack, algorithm, rows.lengths(), rows.lengths_on_gpu(), stream),
        plan(plan_for(handle, stack, algorithm, batch.size)),
        spaces(plan->api->measure(handle, batch)) {}

  Batch batch;
  std::shared_ptr<RnnPlan> plan;
  Spaces spaces;
  /// Its output before dropout, unless it is the last.
  void* y = nullptr;
};

/// What both passes set up. They lay the tape out alike: each stage's reserve, then its output.
class RnnPass {
 public:
  RnnPass(const RnnProblem& p, int algorithm, Workspace& workspace)
      : p_(p),
        workspace_(workspace),
        handle_(p.device, workspace.stream()),
        rows_(p, reads_lengths_on_gpu(library().release), workspace) {
    const Index depth = DropoutMask(p.dropout).active() ? 1 : p.layers;
    std::size_t work = 0;
    for (Index first = 0; first < p.layers; first += depth) {
      stages_.emplace_back(handle_, Stack{p, first, depth}, static_cast<cudnnRNNAlgo_t>(algorithm),
                           rows_, workspace.stream());
      work = std::max(work, stages_.back().spaces.work.bytes);
    }
    void* shared_work = workspace.take(static_cast<Index>(work));
    for (Stage& stage : stages_) stage.spaces.work.data = shared_work;
  }

  std::shared_ptr<void> forward(const Recurrent::Forward& data) {
    std::shared_ptr<void> tape;
    if (p_.training) {
      tape = workspace_.keep(lay_out(nullptr));
      lay_out(tape.get());
    }
    const Flow<const void> in = read({data.x, data.h0, data.c0}, initial);
    const Flow<void> out = {rows_.open(data.out.y, sequence), rows_.open(data.out.h, final),
                            rows_.open(data.out.c, final)};
    void* dropped = between_stages();
    void* undropped = p_.training ? nullptr : between_stages();

    for (Stage& stage : stages_) {
      const Stack& stack = stage.batch.stack;
      const bool last = &stage == &stages_.back();
      void* y = last ? out.sequence : p_.training ? stage.y : undropped;
      const void* weights = gather(stage, data);
      const std::lock_guard lock(stage.plan->mutex);
      stage.plan->api->forward(handle_, stage.batch, weights,
                               part<const void>(in, stack, stack.first ? dropped : in.sequence),
                               part(out, stack, y), stage.spaces);
      if (!last) rows_.drop(dropped, y, stack.first);
    }
    rows_.finish(data.out.y, out.sequence, sequence);
    rows_.finish(data.out.h, out.h, final, data.h0);
    rows_.finish(data.out.c, out.c, final, data.c0);
    return tape;
  }

  void backward(const Recurrent::Backward& data, void* tape) {
    lay_out(tape);
    const RnnGradients& wanted = data.gradients;
    const Flow<const void> in = read({data.x, data.h0, data.c0}, initial);
    const Flow<const void> incoming = read(data.incoming, final);
    const void* last_y = rows_.read(data.y, sequence);
    const Flow<void> gradients = {
        wanted.x ? rows_.open(wanted.x, sequence) : workspace_.take(rows_.bytes(p_.input)),
        rows_.open(wanted.h0, initial), rows_.open(wanted.c0, initial)};
    void *dropped = between_stages(), *inner_dx = between_stages(), *inner_dy = between_stages();

    for (std::size_t index = stages_.size(); index-- > 0;) {
      Stage& stage = stages_[index];
      const Stack& stack = stage.batch.stack;
      const bool first = index == 0, last = index + 1 == stages_.size();
      const void* y = last ? last_y : stage.y;
      const auto own_in = part<const void>(in, stack, first ? in.sequence : dropped);
      const void* weights = gather(stage, data);
      const LayerTensors* layers =
          wanted.weights.empty() ? nullptr : &wanted.weights[stack.first_slot()];
      void* space = layers ? stage.plan->weights.open_gradients(layers, workspace_) : nullptr;

      const std::lock_guard lock(stage.plan->mutex);
      stage.plan->api->backward_data(
          handle_, stage.batch, weights, own_in, y,
          part<const void>(incoming, stack, last ? incoming.sequence : inner_dy),
          part(gradients, stack, first ? gradients.sequence : inner_dx), stage.spaces);
      if (leaks_work_from_stream(library().release, p_.directions)) {
        gpu::check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
      }
      if (layers) {
        if (!first) rows_.drop(dropped, stages_[index - 1].y, stack.first - 1);
        stage.plan->api->backward_weights(handle_, stage.batch, own_in, y, space, stage.spaces);
        stage.plan->weights.close_gradients(layers, space, workspace_.stream());
      }
      if (!first) rows_.drop(inner_dy, inner_dx, stack.first - 1);
    }
    rows_.finish(wanted.x, gradients.sequence, sequence);
    rows_.finish(wanted.h0, gradients.h, initial, data.incoming.h);
    rows_.finish(wanted.c0, gradients.c, initial, data.incoming.c);
  }

 private:
  /// Points the stages into the tape, if there is one yet, and returns its size.
  Index lay_out(void* tape) {
    Index used = 0;
    const auto next = [&](Index bytes) {
      void* start = tape ? advance(tape, used) : nullptr;
      used += round_up(bytes, 256);
      return start;
    };
    for (Stage& stage : stages_) {
      stage.spaces.reserve.data = next(static_cast<Index>(stage.spaces.reserve.bytes));
      if (&stage != &stages_.back()) stage.y = next(rows_.bytes(p_.output()));
    }
    return used;
  }

  Flow<const void> read(const RnnResults<ConstTensor>& padded, Rows::Kind state) {
    return {rows_.read(padded.y, sequence), rows_.read(padded.h, state),
            rows_.read(padded.c, state)};
  }

  /// A stack's share of the states, with the given sequence.
  template <class Void>
  Flow<Void> part(Flow<Void> whole, const Stack& stack, Void* own_sequence) const {
    return {own_sequence, rows_.from_slot(whole.h, stack.first_slot(), p_.state()),
            rows_.from_slot(whole.c, stack.first_slot(), p_.hidden)};
  }

  const void* gather(const Stage& stage, const RnnOperands& data) {
    return stage.plan->weights.gather(&data.weights[stage.batch.stack.first_slot()], workspace_);
  }

  void* between_stages() {
    return stages_.size() > 1 ? workspace_.take(rows_.bytes(p_.output())) : nullptr;
  }

  const RnnProblem& p_;
  Workspace& workspace_;
  Handle handle_;
  Rows rows_;
  std::deque<Stage> stages_;
};

/// The first use opens cuDNN and loads its kernels, and `persist_dynamic` compiles its own.
constexpr double loading_seconds = 0.1, compiling_seconds = 3;

/// It launches kernels in each step.
Estimate standard_estimate(const RnnProblem& p) {
  const double step = std::max(p.directions * 14e-6, stepwise_seconds(p, 1e-9, false));
  return {60e-6 + recurrent_seconds(p, step, 1.2 * step), loading_seconds};
}

/// They keep a layer's recurrent weights in registers, and all but one take the sequences in turn.
/// No release was seen to run one on a ragged batch, or in bfloat16.
Estimate persistent_estimate(const RnnProblem& p, RnnAlgorithm algorithm) {
  const int multiprocessors = GpuRates(p).multiprocessors();
  const bool small = algorithm == RnnAlgorithm::persist_static_small_h;
  const bool fits =
      small ? p.hidden <= 128
            : p.gates() * p.hidden * p.hidden * width_of(p.dtype) <= multiprocessors * 128e3;
  if (!fits || p.ragged() || p.dtype == DType::bfloat16 || !p.bias || p.projection) return unlikely;
  const bool tensor_cores = p.dtype == DType::float16 && p.batch % 8 == 0 && p.hidden % 8 == 0;
  const double sequence = small ? 0.01e-6 : tensor_cores ? 0.05e-6 : 0.6e-6;
  const double step = 1e-6 + p.directions * p.batch * sequence;
  const double seconds = 60e-6 + recurrent_seconds(p, step, 2 * step);
  // Once a static one runs, compiling is not worth the wait.
  if (algorithm == RnnAlgorithm::persist_dynamic) return {1.3 * seconds, compiling_seconds};
  return {seconds, loading_seconds};
}

class CudnnRnn final : public RnnEngine {
 public:
  std::string_view name() const override { return "cudnn"; }
  Device::Kind device() const override { return Device::Kind::cuda; }

  /// Whether it is deterministic depends on the release. A persistent algorithm may find only in
  /// the backward pass that a problem does not fit. Only cuDNN knows the size of its tape, and it
  /// reads lengths on the host.
  std::vector<Algorithm> algorithms() const override {
    std::vector<Algorithm> all;
    for (std::string_view name : rnn_algorithms) {
      all.push_back({name, false, !all.empty(), false, false});
    }
    return all;
  }

  Estimate estimate(const RnnProblem& p, int algorithm) const override {
    if (!has_cell(p.cell)) return unlikely;
    return algorithm == CUDNN_RNN_ALGO_STANDARD ? standard_estimate(p)
                                                : persistent_estimate(p, RnnAlgorithm{algorithm});
  }

  Refusal refusal(const RnnProblem& p, int algorithm) const override {
    if (const Refusal refusal = unavailable(p.device)) return refusal;
    return rnn_refusal(library().release, p, RnnAlgorithm{algorithm},
                       std::getenv("CUBLAS_WORKSPACE_CONFIG") != nullptr);
  }

  std::shared_ptr<void> forward(const RnnProblem& p, int algorithm, const Recurrent::Forward& data,
                                Workspace& workspace) const override {
    try {
      return RnnPass(p, algorithm, workspace).forward(data);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      // A persistent algorithm that does not fit may also answer BAD_PARAM or EXECUTION_FAILED.
      if (algorithm == CUDNN_RNN_ALGO_STANDARD) throw;
      throw Unsupported(error.what());
    }
  }

  void backward(const RnnProblem& p, int algorithm, const Recurrent::Backward& data, void* tape,
                Workspace& workspace) const override {
    RnnPass(p, algorithm, workspace).backward(data, tape);
  }
};

}  // namespace

const RnnEngine& rnn_engine() {
  static const CudnnRnn engine;
  return engine;
}

}  // namespace unspool::cudnn
