#include "core/recurrent_check.h"

#include "base/numbers.h"

namespace unspool {
namespace {

/// The first layer's weights fix the sizes.
void read_sizes(const LayerWeights& first, RnnProblem& p, const Checker& check) {
  Checker peek = check;
  peek.input("weight_ih_l0", first.weight_ih, 2);
  peek.input("weight_hh_l0", first.weight_hh, 2);
  p.bias = first.bias_ih || first.bias_hh;
  p.hidden = first.weight_hh.shape[1];
  if (first.weight_hr) {
    if (!p.shape().has_c()) check.fail("weight_hr_l0 is given, but only an LSTM projects");
    if (p.shape().normalised) check.fail("weight_hr_l0 is given, but a normalised cell has none");
    peek.input("weight_hr_l0", first.weight_hr, 2);
    p.projection = first.weight_hr.shape[0];
    p.hidden = first.weight_hr.shape[1];
    if (p.projection == 0 || p.projection >= p.hidden) {
      check.fail("weight_hr_l0 has shape ", first.weight_hr.shape,
                 ", but must project the hidden size to a smaller one");
    }
  }
  if (p.hidden == 0 || p.input == 0) check.fail("the input and hidden sizes must not be 0");
  if (first.weight_hh.shape[0] != p.gates() * p.hidden) {
    check.fail("weight_hh_l0 has ", first.weight_hh.shape[0], " rows, but ", p.gates(),
               " gates of hidden size ", p.hidden, " need ", p.gates() * p.hidden);
  }
  if (first.weight_ih.shape[1] != p.input) {
    check.fail("x has ", p.input, " features, but weight_ih_l0 expects ", first.weight_ih.shape[1]);
  }
}

void check_weights(const std::vector<LayerWeights>& weights, const RnnProblem& p, Checker& check) {
  const Index rows = p.gates() * p.hidden;
  for (Index slot = 0; slot < p.layers * p.directions; ++slot) {
    LayerOf<std::optional<Dims>> expected;
    expected.weight_ih = Dims{rows, p.input_of(slot / p.directions)};
    expected.weight_hh = Dims{rows, p.state()};
    if (p.projection) expected.weight_hr = Dims{p.projection, p.hidden};
    if (p.bias) expected.bias_ih = expected.bias_hh = Dims{rows};
    if (p.shape().normalised) {
      expected.gate_norm_weight = expected.gate_norm_bias = Dims{rows};
      if (p.shape().has_c()) expected.cell_norm_weight = expected.cell_norm_bias = Dims{p.hidden};
    }
    for (int which = 0; which < member_count; ++which) {
      const Name name("", which, slot, p.directions);
      if (const auto& shape = member(expected, which)) {
        check.input(name, member(weights[slot], which), *shape);
      } else if (member(weights[slot], which)) {
        if (which >= first_norm_member)
          check.fail(name, " is given, but the cell has no such norm");
        check.fail(name, " is given, but ", weight_name(which, 0, 1), " is not");
      }
    }
  }
}

void read_resets(const RnnInputs& in, RnnProblem& p, Checker& check) {
  const ConstTensor& given = in.resets;
  if (const Dims shape{in.x.shape[0], in.x.shape[1]}; given.shape != shape) {
    check.fail("resets has shape ", given.shape, ", but should have ", shape, " like x");
  }
  p.resets_on_gpu = check.mask("resets", given);
  if (p.resets_on_gpu) return;
  const Numbers marks = Numbers::of(in.batch_first ? given : swap_axes(given, 0, 1));
  for (Index b = 0; b < p.batch; ++b) {
    for (Index t = 0; t < p.length(b); ++t) {
      if (marks.is_nonzero(b, t)) p.resets.push_back({b, t});
    }
  }
}

}  // namespace

const char* name_of(Cell cell) {
  const cells::Shape shape = cells::shape_of(cell);
  return shape.gates == 1 ? "rnn" : shape.name;
}

RnnProblem check_inputs(const RnnInputs& in, Checker& check) {
  check.input("x", in.x, 3);
  RnnProblem p;
  p.dtype = in.x.dtype;
  p.device = in.x.device;
  p.cell = in.cell;
  p.steps = in.x.shape[in.batch_first ? 1 : 0];
  p.batch = in.x.shape[in.batch_first ? 0 : 1];
  p.input = in.x.shape[2];
  p.directions = in.bidirectional ? 2 : 1;
  p.layers = static_cast<Index>(in.weights.size()) / p.directions;
  if (in.weights.empty()) check.fail("there are no weights");
  if (in.weights.size() % p.directions) check.fail("the last layer has no reverse weights");

  read_sizes(in.weights.front(), p, check);
  check_weights(in.weights, p, check);
  check.product(
      "steps x batch x gates x hidden x layers",
      {std::max<Index>(p.steps, 1), p.batch, p.gates() * p.hidden, p.layers * p.directions});

  const RnnResults<Dims> shapes = shapes_of(p, in.batch_first);
  if (in.h0) check.input("h0", in.h0, shapes.h);
  if (in.c0 && !p.shape().has_c()) check.fail("c0 is given, but only an LSTM has a cell state");
  if (in.c0) check.input("c0", in.c0, shapes.c);

  auto [listed, on_gpu] = check.lengths("lengths", in.lengths, in.lengths_array, p.batch, p.steps);
  p.lengths_on_gpu = on_gpu;
  if (listed && std::count(listed->begin(), listed->end(), p.steps) < p.batch) {
    p.lengths = std::move(*listed);
  }
  p.epsilon = in.epsilon;
  if (!(p.epsilon >= 0)) check.fail("epsilon is ", p.epsilon, ", but must be 0 or more");
  if (in.resets) read_resets(in, p, check);
  if (const Dropout dropout = check.dropout(in.dropout); p.layers > 1) p.dropout = dropout;
  return p;
}

RnnResults<Dims> shapes_of(const RnnProblem& p, bool batch_first) {
  const Index slots = p.layers * p.directions;
  return {batch_first ? Dims{p.batch, p.steps, p.output()} : Dims{p.steps, p.batch, p.output()},
          Dims{slots, p.batch, p.state()},
          p.shape().has_c() ? Dims{slots, p.batch, p.hidden} : Dims{}};
}

void check_gradients(const RnnInputs& in, const RnnResults<Dims>& shapes,
                     const RnnGradients& gradients, Checker& check) {
  if (gradients.x) check.output("the gradient of x", gradients.x, in.x.shape);
  if (gradients.h0) check.output("the gradient of h0", gradients.h0, shapes.h);
  if (gradients.c0) check.output("the gradient of c0", gradients.c0, shapes.c);
  if (gradients.weights.empty()) return;
  if (gradients.weights.size() != in.weights.size()) {
    check.fail("there are ", in.weights.size(), " sets of weights, but gradients for ",
               gradients.weights.size());
  }
  for (std::size_t slot = 0; slot < in.weights.size(); ++slot) {
    for (int which = 0; which < member_count; ++which) {
      const Name name("the gradient of ", which, static_cast<Index>(slot), in.bidirectional + 1);
      const ConstTensor& weight = member(in.weights[slot], which);
      const Tensor& gradient = member(gradients.weights[slot], which);
      if (weight) check.output(name, gradient, weight.shape);
      if (!weight && gradient) check.fail(name, " is asked for, but there is no such weight");
    }
  }
}

}  // namespace unspool
