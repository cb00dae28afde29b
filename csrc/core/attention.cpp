#include "unspool/attention.h"

#include "core/attention_check.h"
#include "core/dispatch.h"
#include "core/setting.h"

namespace unspool {
namespace {

constexpr auto dense_rows = Checker::Layout::dense_rows;

struct AttentionRules {
  using Op = Attention;
  /// Each may hold on to three of cuDNN's plans, whose cache must have room for them all.
  static constexpr std::size_t families = 512;

  static const auto& candidates() { return attention_candidates(); }

  static Key identity(const AttentionProblem& p) {
    const DropoutMask mask(p.dropout);
    Key key = key_of(p.dtype, p.device.kind, p.device.index, p.batch, p.heads, p.kv_heads,
                     p.queries, p.keys, p.size, p.value_size, p.left, p.right, p.masked(), mask.key,
                     mask.threshold, std::hash<double>()(p.scale), p.lengths_on_gpu, p.segmented);
    key.insert(key.end(), p.q_lengths.begin(), p.q_lengths.end());
    key.insert(key.end(), p.kv_lengths.begin(), p.kv_lengths.end());
    return key;
  }

  static Key shape(const AttentionProblem& p, const AttentionOperands& data) {
    Key key = key_of(p.dtype, p.device.index, p.tf32, p.training, p.batch, p.heads, p.kv_heads,
                     p.queries, p.keys, p.size, p.value_size, p.left, p.right, p.additive_mask,
                     p.segmented, std::hash<double>()(p.scale));
    for (const Dims* dims : {&data.q.strides, &data.k.strides, &data.v.strides, &p.mask_shape}) {
      key.insert(key.end(), dims->begin(), dims->end());
    }
    key.push_back(p.ragged());
    return key;
  }

  /// A plan of cuDNN's serves one shape and layout alone, so no other problem helps to repay it.
  static Key family(const AttentionProblem& p, const AttentionOperands& data) {
    return shape(p, data);
  }

  /// An engine may draw a dropout mask of its own, and a seed's result must not change with it.
  static bool interchangeable(const AttentionProblem& p) { return p.dropout.probability == 0; }

  static std::optional<std::pair<AttentionProblem, Op::Forward>> probe(const AttentionProblem&,
                                                                       const Op::Forward&) {
    return {};
  }

  static Op::Backward rehearse_backward(const Op::Forward& data, Workspace& scratch) {
    const auto like = [&](const ConstTensor& t) { return scratch.tensor(t.dtype, t.shape); };
    return {data, data.out, data.out, {like(data.q), like(data.k), like(data.v)}};
  }
};

/// Gives axes of size 1 the strides that libraries expect, whatever the caller's framework chose.
template <class Void>
View<Void> tidy(View<Void> t) {
  t.strides[3] = 1;
  for (int axis = 3; axis-- > 0;) {
    if (t.shape[axis] == 1) t.strides[axis] = t.shape[axis + 1] * t.strides[axis + 1];
  }
  return t;
}

ConstTensor in_dense_rows(const ConstTensor& t, Workspace& workspace) {
  return has_dense_rows(t) ? tidy(t) : ConstTensor(workspace.clone(t));
}

AttentionOperands operands_of(const AttentionInputs& in, Workspace& workspace) {
  ConstTensor mask;
  if (in.mask) {
    mask = with_full_rank(in.mask);
    for (int axis = 0; axis < 4; ++axis) {
      if (mask.shape[axis] == 1) mask.strides[axis] = 0;
    }
  }
  const auto if_on_gpu = [](const ConstTensor& t) {
    return t.device.is_cuda() ? t : ConstTensor();
  };
  return {in_dense_rows(in.q, workspace),
          in_dense_rows(in.k, workspace),
          in_dense_rows(in.v, workspace),
          mask,
          if_on_gpu(in.q_lengths_array),
          if_on_gpu(in.kv_lengths_array),
          in.segments};
}

bool is_empty(const AttentionProblem& p) {
  return p.batch * p.heads * p.queries * p.keys == 0 || p.dropout.probability == 1;
}

Index tape_bytes(const AttentionProblem& p) {
  return softmax_tape(p.dtype).of(p.batch * p.heads * p.queries);
}

}  // namespace

TapeSize attention_tape_size(DType dtype) { return softmax_tape(dtype); }

Dims attention_shape(const AttentionInputs& in) {
  Checker check("attention", "q", in.q);
  return output_shape(check_inputs(in, check));
}

void attention_forward(const AttentionInputs& in, const Tensor& output, const Context& context,
                       Tape* tape) {
  Checker check("attention", "q", in.q);
  AttentionProblem p = check_inputs(in, check);
  set_for_forward(p, context, tape);
  check.output("the output", output, output_shape(p), dense_rows);
  if (p.plain_tape) check.tape(*tape, tape_bytes(p));

  const gpu::DeviceGuard guard(check.op(), p.device);
  Dispatch<AttentionRules> dispatch(check.op(), p, context, tape);
  if (is_empty(p)) {
    assign(output, {}, context.stream);
    return dispatch.skip_forward();
  }
  Workspace workspace(p.device, context, tape);
  dispatch.forward({operands_of(in, workspace), tidy(output)}, workspace);
}

void attention_backward(const AttentionInputs& in, const ConstTensor& output,
                        const ConstTensor& incoming, const AttentionGradients& gradients,
                        Tape& tape, const Context& context) {
  Checker check("attention_backward", "q", in.q);
  AttentionProblem p = check_inputs(in, check);
  set_for_backward(p, context, tape);
  check.input("the output", output, output_shape(p));
  check.input("the output's gradient", incoming, output_shape(p));
  check.output("the gradient of q", gradients.q, in.q.shape, dense_rows);
  check.output("the gradient of k", gradients.k, in.k.shape, dense_rows);
  check.output("the gradient of v", gradients.v, in.v.shape, dense_rows);
  if (p.plain_tape) check.tape(tape, tape_bytes(p));

  const gpu::DeviceGuard guard(check.op(), p.device);
  Dispatch<AttentionRules> dispatch(check.op(), p, context, &tape);
  const Tape taken = dispatch.take_tape();
  if (is_empty(p)) {
    for (const Tensor& t : {gradients.q, gradients.k, gradients.v}) assign(t, {}, context.stream);
    return;
  }
  Workspace workspace(p.device, context);
  dispatch.backward({operands_of(in, workspace),
                     in_dense_rows(output, workspace),
                     in_dense_rows(incoming, workspace),
                     {tidy(gradients.q), tidy(gradients.k), tidy(gradients.v)}},
                    taken, workspace);
}

}  // namespace unspool
