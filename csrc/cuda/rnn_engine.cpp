// Recurrent operators on our own kernels.
#include "base/dropout.h"
#include "cuda/engine.h"
#include "cuda/rnn_layers.h"
#include "cuda/step_launch.h"
#include "engine/trace.h"

namespace unspool::cuda {
namespace {

bool is_single_step(const RnnProblem& p) {
  return p.steps == 1 && !p.training && !p.ragged() && !DropoutMask(p.dropout).active() &&
         p.batch <= 65535 * step_rows;
}

/// One launch a layer, with no cuBLAS.
void take_single_step(const RnnProblem& p, const Recurrent::Forward& data, Workspace& workspace) {
  const Span span("recurrent_step", "cuda", "", p, workspace.stream());
  const auto narrow = [](Index size) { return static_cast<int>(size); };
  ConstTensor x = data.x.strides[2] == 1 ? data.x : workspace.contiguous(data.x);
  for (Index layer = 0; layer < p.layers; ++layer) {
    const Tensor y =
        layer + 1 == p.layers ? data.out.y : workspace.tensor(p.dtype, data.out.y.shape);
    StepArgs args{
        {}, y.strides[1], p.cell, p.dtype, narrow(p.batch), narrow(p.hidden), narrow(p.gates())};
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

class CudaRnn final : public RnnEngine {
 public:
  std::string_view name() const override { return "cuda"; }

  Refusal refusal(const RnnProblem& p) const override {
    if (p.projection) return "it takes no projection";
    if (const Refusal refusal = unavailable(p.device)) return refusal;
    if (arithmetic_for(p) == Arithmetic::fma) return "it needs sm_80, and 16 bits or TF32";
    // The core answers an empty problem itself.
    return is_single_step(p) || p.batch == 0 ? Refusal() : layers_refusal(p);
  }

  std::shared_ptr<void> forward(const RnnProblem& p, int, const Recurrent::Forward& data,
                                Workspace& workspace) const override {
    if (!is_single_step(p)) return layers_forward(p, data, workspace);
    take_single_step(p, data, workspace);
    return nullptr;
  }

  void backward(const RnnProblem& p, int, const Recurrent::Backward& data, void* tape,
                Workspace& workspace) const override {
    layers_backward(p, data, tape, workspace);
  }
};

}  // namespace

const RnnEngine& rnn_engine() {
  static const CudaRnn engine;
  return engine;
}

}  // namespace unspool::cuda
