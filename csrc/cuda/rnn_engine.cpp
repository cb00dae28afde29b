// Recurrent operators on our own kernels.
#include "base/dropout.h"
#include "cuda/cublas.h"
#include "cuda/engine.h"
#include "cuda/group_launch.h"
#include "cuda/rnn_layers.h"
#include "cuda/step_launch.h"
#include "engine/gpu_rates.h"
#include "engine/trace.h"

namespace unspool::cuda {
namespace {

bool is_single_step(const RnnProblem& p, TimeLoop loop) {
  return loop == TimeLoop::one_launch && !p.projection && !p.shape().normalised && p.steps == 1 &&
         !p.training && !p.ragged() && !DropoutMask(p.dropout).active() &&
         p.batch <= 65535 * step_rows;
}

/// One launch a layer, with no cuBLAS.
void take_single_step(const RnnProblem& p, const Recurrent::Forward& data, Workspace& workspace) {
  const Span span("recurrent_step", "cuda", "", p, workspace.stream());
  ConstTensor x = data.x.strides[2] == 1 ? data.x : workspace.contiguous(data.x);
  for (Index layer = 0; layer < p.layers; ++layer) {
    const Tensor y =
        layer + 1 == p.layers ? data.out.y : workspace.tensor(p.dtype, data.out.y.shape);
    StepArgs args{{}, y.strides[1], p.cell, p.shape(), p.dtype, narrow(p.batch), narrow(p.hidden)};
    for (Index direction = 0; direction < p.directions; ++direction) {
      const Index slot = layer * p.directions + direction;
      const LayerWeights& w = data.weights[slot];
      args.directions[direction] = {
          {x.data, x.strides[1], w.weight_ih.data, w.bias_ih.data, narrow(p.input_of(layer))},
          {slice(data.h0, slot, 1).data, p.hidden, w.weight_hh.data, w.bias_hh.data,
           narrow(p.hidden)},
          slice(data.c0, slot, 1).data,
          slice(data.out.h, slot, 1).data,
          slice(data.out.c, slot, 1).data,
          advance(y.data, direction * p.hidden * width_of(p.dtype))};
    }
    launch_step(args, narrow(p.directions), arithmetic_for(p), workspace.stream());
    x = y;
  }
}

/// Why a problem cannot be run with one launch for each time loop.
Refusal fused_refusal(const RnnProblem& p, TimeLoop loop) {
  if (const Refusal refusal = unavailable(p.device)) return refusal;
  if (arithmetic_for(p) == Arithmetic::fma) return "it needs sm_80, and 16 bits or TF32";
  // The core answers an empty problem itself.
  if (is_single_step(p, loop) || p.batch == 0) return {};
  if (Schedule::of(p, loop, false) && (!p.training || Schedule::of(p, loop, true))) return {};
  return "a step has more than 2^27 units, or the GPU is too small";
}

double fused_seconds(const RnnProblem& p, TimeLoop loop) {
  if (is_single_step(p, loop)) {
    const double depth = p.input + p.hidden + (p.layers - 1) * (p.output() + p.hidden);
    const double readers = p.directions * ceil_div(p.batch, step_rows);
    return p.layers * 4e-6 + 0.5 * GpuRates(p).moving(readers * depth * p.gates() * p.hidden);
  }
  const auto step = [&](bool backward) { return Schedule::of(p, loop, backward)->step_seconds; };
  return p.layers * 15e-6 + recurrent_seconds(p, step(false), p.training ? step(true) : 0);
}

double unfused_seconds(const RnnProblem& p) {
  const double launching = (p.projection ? 2 : 1) * (5e-6 + p.directions * 7e-6);
  const double step = std::max(launching, stepwise_seconds(p, 3.3e-9, true));
  return p.layers * 35e-6 + recurrent_seconds(p, step, 1.3 * step);
}

class CudaRnn final : public RnnEngine {
 public:
  std::string_view name() const override { return "cuda"; }
  Device::Kind device() const override { return Device::Kind::cuda; }

  /// By their value in `TimeLoop`.
  std::vector<Algorithm> algorithms() const override { return {{""}, {"stepwise"}, {"tiled"}}; }

  /// The first algorithm takes the tiled loop wherever that is expected to be faster.
  Estimate estimate(const RnnProblem& p, int algorithm) const override {
    const TimeLoop loop{algorithm};
    if (loop == TimeLoop::stepwise) return {unfused_seconds(p)};
    return loop == TimeLoop::tiled || fused_refusal(p, loop) ? unlikely
                                                             : Estimate{fused_seconds(p, loop)};
  }

  TapeSize tape_size(const RnnProblem& p) const override { return layers_tape_size(p); }

  Refusal refusal(const RnnProblem& p, int algorithm) const override {
    const TimeLoop loop{algorithm};
    if (const Refusal refusal =
            loop == TimeLoop::stepwise ? unavailable(p.device) : fused_refusal(p, loop))
      return refusal;
    return is_single_step(p, loop) || p.batch == 0 ? Refusal() : cublas::unavailable();
  }

  std::shared_ptr<void> forward(const RnnProblem& p, int algorithm, const Recurrent::Forward& data,
                                Workspace& workspace) const override {
    if (!is_single_step(p, TimeLoop{algorithm})) {
      return layers_forward(p, *Schedule::of(p, TimeLoop{algorithm}, false), data, workspace);
    }
    take_single_step(p, data, workspace);
    return nullptr;
  }

  void backward(const RnnProblem& p, int algorithm, const Recurrent::Backward& data, void* tape,
                Workspace& workspace) const override {
    layers_backward(p, *Schedule::of(p, TimeLoop{algorithm}, true), data, tape, workspace);
  }
};

}  // namespace

const RnnEngine& rnn_engine() {
  static const CudaRnn engine;
  return engine;
}

}  // namespace unspool::cuda
