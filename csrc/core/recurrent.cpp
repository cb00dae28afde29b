#include "unspool/recurrent.h"

#include "core/dispatch.h"
#include "core/recurrent_check.h"
#include "core/setting.h"

namespace unspool {
namespace {

struct RnnRules {
  using Op = Recurrent;
  static constexpr Index probe_steps = 32;
  static constexpr std::size_t families = 4096;

  static const auto& candidates() { return rnn_candidates(); }

  static Key network(const RnnProblem& p) {
    return key_of(p.dtype, p.device.kind, p.device.index, p.tf32, p.cell, p.input, p.hidden,
                  p.projection, p.layers, p.directions, p.bias, DropoutMask(p.dropout).active());
  }

  static Key identity(const RnnProblem& p) {
    Key key = network(p);
    const DropoutMask mask(p.dropout);
    for (Index field :
         key_of(p.steps, p.batch, mask.key, mask.threshold, p.lengths_on_gpu, p.resets_on_gpu))
      key.push_back(field);
    key.insert(key.end(), p.lengths.begin(), p.lengths.end());
    for (Reset reset : p.resets) key.push_back(~(reset.sequence * p.steps + reset.step));
    return key;
  }

  static Key shape(const RnnProblem& p, const RnnOperands&) {
    Key key = network(p);
    key.insert(key.end(), {p.training, p.batch, p.steps, p.ragged()});
    return key;
  }

  /// The batch size is exact: it decides which persistent kernels fit. The steps need only be
  /// within a factor of two.
  static Key family(const RnnProblem& p, const RnnOperands&) {
    Index doublings = 0;
    while (Index{1} << doublings < p.steps) ++doublings;
    Key key = network(p);
    key.insert(key.end(), {p.training, p.batch, doublings, p.ragged()});
    return key;
  }

  static bool interchangeable(const RnnProblem&) { return true; }

  static std::optional<std::pair<RnnProblem, Op::Forward>> probe(const RnnProblem& whole,
                                                                 const Op::Forward& whole_data) {
    if (whole.steps < 2 * probe_steps) return {};
    RnnProblem p = whole;
    p.steps = probe_steps;
    for (Index& length : p.lengths) length = ceil_div(length * probe_steps, whole.steps);
    for (Reset& reset : p.resets) reset.step = reset.step * probe_steps / whole.steps;
    const auto same = [](Reset a, Reset b) { return a.sequence == b.sequence && a.step == b.step; };
    p.resets.erase(std::unique(p.resets.begin(), p.resets.end(), same), p.resets.end());
    Op::Forward data = whole_data;
    data.x = slice(data.x, 0, probe_steps);
    data.out.y = slice(data.out.y, 0, probe_steps);
    return std::pair(p, data);
  }

  static Op::Backward rehearse_backward(const Op::Forward& data, Workspace& scratch) {
    const DType dtype = data.x.dtype;
    RnnGradients gradients;
    gradients.x = scratch.tensor(dtype, data.x.shape);
    gradients.weights =
        packed_views(data.weights, scratch.tensor(dtype, {packed_size(data.weights)}));
    return {data, data.out.y, {data.out.y, {}, {}}, gradients};
  }
};

template <class Void>
View<Void> time_major(const View<Void>& sequences, const RnnInputs& in) {
  return in.batch_first && sequences ? swap_axes(sequences, 0, 1) : sequences;
}

RnnOperands operands_of(const RnnInputs& in, const RnnProblem& p, Workspace& workspace) {
  RnnOperands operands{time_major(in.x, in), in.weights, workspace.contiguous(in.h0),
                       workspace.contiguous(in.c0)};
  if (p.lengths_on_gpu) operands.lengths = in.lengths_array;
  if (p.resets_on_gpu) operands.resets = time_major(in.resets, in);
  for (LayerWeights& layer : operands.weights) {
    for (auto which : layer_members<ConstTensor>) layer.*which = workspace.contiguous(layer.*which);
  }
  return operands;
}

bool is_empty(const RnnProblem& p) {
  return p.steps == 0 || std::count(p.lengths.begin(), p.lengths.end(), 0) == p.batch;
}

/// The inputs with their lengths and resets on the host, for a named engine that reads them there.
class Downloaded {
 public:
  static bool is_needed(const RnnProblem& p, std::string_view engine) {
    return p.masks_on_gpu() &&
           Plan<RnnRules>::named_lacks(&Algorithm::takes_masks_on_gpu, p, engine);
  }

  Downloaded(const RnnInputs& given, const RnnProblem& p, const Context& context) : inputs(given) {
    if (gpu::is_capturing(context.stream)) {
      give_up(
          name_of(p.cell), p,
          ": the named engine reads lengths and resets on the host, which a CUDA graph cannot do");
    }
    Workspace workspace(p.device, context);
    if (p.lengths_on_gpu) download(inputs.lengths_array, lengths_, workspace);
    if (p.resets_on_gpu) download(inputs.resets, resets_, workspace);
  }

  RnnInputs inputs;

 private:
  static void download(ConstTensor& t, std::vector<std::int64_t>& words, Workspace& workspace) {
    words.resize(ceil_div(bytes_of(t), 8));
    gpu::download(words.data(), workspace.contiguous(t), workspace.stream());
    t = {words.data(), t.dtype, Device::cpu(), t.shape};
  }

  std::vector<std::int64_t> lengths_, resets_;
};

TapeSize tape_size(const RnnProblem& p) {
  TapeSize most;
  for (const auto& candidate : RnnRules::candidates().all()) {
    const TapeSize own = candidate.engine->tape_size(p);
    most = {std::max(most.each_row, own.each_row), std::max(most.fixed, own.fixed)};
  }
  return most;
}

/// A named engine that cannot write a plain tape leaves it blank. Its backward pass then begins
/// with a forward pass of its own.
bool is_left_blank(const RnnProblem& p, const Context& context) {
  return p.plain_tape &&
         Plan<RnnRules>::named_lacks(&Algorithm::takes_plain_tape, p, context.engine);
}

}  // namespace

TapeSize rnn_tape_size(const RnnSizes& network) {
  RnnProblem p;
  p.cell = network.cell;
  p.dtype = network.dtype;
  p.hidden = network.hidden;
  p.projection = network.projection;
  p.layers = network.layers;
  p.directions = network.bidirectional ? 2 : 1;
  Checker("rnn_tape_size", "", {}).product("hidden x layers", {p.hidden + p.projection, p.layers});
  return tape_size(p);
}

RnnResults<Dims> rnn_shapes(const RnnInputs& in) {
  Checker check(name_of(in.cell), "x", in.x);
  return shapes_of(check_inputs(in, check), in.batch_first);
}

void rnn_forward(const RnnInputs& in, const RnnResults<Tensor>& out, const Context& context,
                 Tape* tape) {
  Checker check(name_of(in.cell), "x", in.x);
  RnnProblem p = check_inputs(in, check);
  set_for_forward(p, context, tape);
  const RnnResults<Dims> shapes = shapes_of(p, in.batch_first);
  check.output("y", out.y, shapes.y);
  check.output("h", out.h, shapes.h);
  if (p.shape().has_c()) check.output("c", out.c, shapes.c);
  if (!p.shape().has_c() && out.c) check.fail("c is given, but only an LSTM has a cell state");
  if (p.plain_tape) check.tape(*tape, tape_size(p).of(p.steps * p.batch));

  const gpu::DeviceGuard guard(check.op(), p.device);
  if (is_left_blank(p, context)) return rnn_forward(in, out, context);
  if (Downloaded::is_needed(p, context.engine)) {
    return rnn_forward(Downloaded(in, p, context).inputs, out, context, tape);
  }
  Dispatch<RnnRules> dispatch(check.op(), p, context, tape);
  if (is_empty(p)) {
    assign(out.y, {}, context.stream);
    assign(out.h, in.h0, context.stream);
    assign(out.c, in.c0, context.stream);
    return dispatch.skip_forward();
  }
  Workspace workspace(p.device, context, tape);
  dispatch.forward({operands_of(in, p, workspace), {time_major(out.y, in), out.h, out.c}},
                   workspace);
}

void rnn_backward(const RnnInputs& in, const ConstTensor& y,
                  const RnnResults<ConstTensor>& incoming, const RnnGradients& gradients,
                  Tape& tape, const Context& context) {
  const std::string op = std::string(name_of(in.cell)) + "_backward";
  Checker check(op, "x", in.x);
  RnnProblem p = check_inputs(in, check);
  set_for_backward(p, context, tape);
  const RnnResults<Dims> shapes = shapes_of(p, in.batch_first);
  check.input("y", y, shapes.y);
  if (!p.shape().has_c() && (incoming.c || gradients.c0)) {
    check.fail("only an LSTM has a cell state");
  }
  if (incoming.y) check.input("dy", incoming.y, shapes.y);
  if (incoming.h) check.input("dh", incoming.h, shapes.h);
  if (incoming.c) check.input("dc", incoming.c, shapes.c);
  check_gradients(in, shapes, gradients, check);
  if (p.plain_tape) check.tape(tape, tape_size(p).of(p.steps * p.batch));

  const gpu::DeviceGuard guard(op, p.device);
  Workspace workspace(p.device, context);
  if (is_left_blank(p, context)) {
    const auto scratch = [&](const Dims& shape) {
      return shape.rank() ? workspace.tensor(p.dtype, shape) : Tensor();
    };
    const RnnResults<Tensor> again{scratch(shapes.y), scratch(shapes.h), scratch(shapes.c)};
    Tape own;
    rnn_forward(in, again, context, &own);
    return rnn_backward(in, again.y, incoming, gradients, own, context);
  }
  if (Downloaded::is_needed(p, tape.plain ? context.engine : tape.engine)) {
    return rnn_backward(Downloaded(in, p, context).inputs, y, incoming, gradients, tape, context);
  }
  Dispatch<RnnRules> dispatch(op, p, context, &tape);
  const Tape taken = dispatch.take_tape();
  if (is_empty(p)) {
    assign(gradients.x, {}, context.stream);
    assign(gradients.h0, incoming.h, context.stream);
    assign(gradients.c0, incoming.c, context.stream);
    for (const LayerTensors& layer : gradients.weights) {
      for (auto which : layer_members<Tensor>) assign(layer.*which, {}, context.stream);
    }
    return;
  }

  ConstTensor dy = incoming.y;
  if (!dy) {
    const Tensor zeros = workspace.tensor(p.dtype, shapes.y);
    assign(zeros, {}, context.stream);
    dy = zeros;
  }
  dispatch.backward(
      {operands_of(in, p, workspace),
       time_major(y, in),
       {time_major(dy, in), workspace.contiguous(incoming.h), workspace.contiguous(incoming.c)},
       {time_major(gradients.x, in), gradients.h0, gradients.c0, gradients.weights}},
      taken, workspace);
}

}  // namespace unspool
