// Recurrent operators on our own kernels: inference of a single step, one launch a layer.
#include "cuda/engine.h"
#include "cuda/step_launch.h"
#include "engine/dropout.h"
#include "engine/trace.h"

namespace unspool::cuda {
namespace {

class CudaRnn final : public RnnEngine {
 public:
  std::string_view name() const override { return "cuda"; }

  Refusal refusal(const RnnProblem& p) const override {
    if (p.steps != 1 || p.training) return "it takes a single step, with no tape";
    if (p.projection || p.ragged() || DropoutMask(p.dropout).active()) {
      return "it takes no projection, lengths, resets or dropout";
    }
    if (p.batch > 65535 * step_rows) return "the batch is too large";
    if (const Refusal refusal = unavailable(p.device)) return refusal;
    if (arithmetic_for(p) == Arithmetic::fma) return "it needs sm_80, and 16 bits or TF32";
    return {};
  }

  std::shared_ptr<void> forward(const RnnProblem& p, int, const Recurrent::Forward& data,
                                Workspace& workspace) const override {
    const Span span("recurrent_step", name(), "", p, workspace.stream());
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
    return nullptr;
  }

  void backward(const RnnProblem& p, int, const Recurrent::Backward&, void*,
                Workspace&) const override {
    throw Unsupported(*refusal(p));
  }
};

}  // namespace

const RnnEngine& rnn_engine() {
  static const CudaRnn engine;
  return engine;
}

}  // namespace unspool::cuda
