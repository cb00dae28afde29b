#include "cuda/pipeline.h"

#include <limits>

#include "gpu/runtime.h"

namespace unspool::cuda {
namespace {

/// Gives the pipelined kernels rows of whole packets, by way of copies where the caller's are not.
class WholePackets {
 public:
  explicit WholePackets(Workspace& workspace) : workspace_(workspace) {}

  Matrices<const void> input(const ConstTensor& t) {
    if (fits(t)) return in_packets(t);
    const Tensor copy = padded(t, true);
    assign(copy, t, workspace_.stream());
    return in_packets(ConstTensor(copy));
  }

  Matrices<void> output(const Tensor& t) {
    return in_packets(fits(t) ? t : outputs_.emplace_back(t, padded(t, false)).second);
  }

  void deliver() const {
    for (const auto& [target, copy] : outputs_) assign(target, copy, workspace_.stream());
  }

 private:
  static bool fits(const ConstTensor& t) {
    const Index span = t.shape[1] * t.strides[1] + t.shape[2] * t.strides[2];
    return t.shape[3] % 8 == 0 && has_aligned_rows(t, 16) &&
           span / 8 <= std::numeric_limits<int>::max();
  }

  template <class Void>
  static Matrices<Void> in_packets(const View<Void>& t) {
    return {t.data, t.strides[0] / 8, t.strides[1] / 8, t.strides[2] / 8};
  }

  Tensor padded(const ConstTensor& t, bool zeroed) {
    Dims shape = t.shape;
    shape[3] = round_up(shape[3], 8);
    Tensor copy = workspace_.tensor(t.dtype, shape);
    if (zeroed && shape != t.shape) assign(copy, {}, workspace_.stream());
    copy.shape = t.shape;
    return copy;
  }

  Workspace& workspace_;
  std::vector<std::pair<Tensor, Tensor>> outputs_;
};

/// Shows Hopper's copy engine the matrices that stream past the blocks.
void map_streams(Pipeline& plan, Sum sum, const AttentionArgs& args) {
  if (gpu::compiled_architecture(gpu::current()) != 90 || plan.height != tile_rows) return;
  const int rows = streamed_rows(sum, plan.size, plan.height, 90),
            columns = slab_columns(plan.size);
  const bool transposed = sum == Sum::dk_and_dv;
  Dims shape{args.batch, transposed ? args.heads : args.heads / args.group,
             transposed ? args.queries : args.keys, args.size};
  plan.maps[0] = map_of(transposed ? args.q : args.k, shape, rows, columns);
  shape[3] = args.value_size;
  plan.maps[1] = map_of(transposed ? args.dout : args.v, shape, rows, columns);
}

}  // namespace

void pipelined_forward(AttentionArgs args, Pipeline& plan, const Attention::Forward& data,
                       Workspace& workspace) {
  WholePackets rows(workspace);
  args.q = rows.input(data.q), args.k = rows.input(data.k), args.v = rows.input(data.v);
  args.out = rows.output(data.out);
  if (plan.order.splits > 1) {
    const Index parts = Index{args.batch} * args.heads * args.queries * plan.order.splits;
    plan.partial_out = workspace.take<float>(parts * (plan.size + 2));
    plan.partial_softmax = reinterpret_cast<Softmax*>(plan.partial_out + parts * plan.size);
  }
  const auto launch = args.dtype == DType::float16 ? launch_pipeline_forward<Arithmetic::float16>
                                                   : launch_pipeline_forward<Arithmetic::bfloat16>;
  map_streams(plan, Sum::out, args);
  launch(args, plan, workspace.stream());
  rows.deliver();
}

void pipelined_backward(AttentionArgs args, Pipeline& queries, Pipeline& keys,
                        const Attention::Backward& data, Workspace& workspace) {
  WholePackets rows(workspace);
  args.q = rows.input(data.q), args.k = rows.input(data.k), args.v = rows.input(data.v);
  args.out_in = rows.input(data.out), args.dout = rows.input(data.incoming);
  const AttentionGradients& g = data.gradients;
  args.dq = rows.output(g.q), args.dk = rows.output(g.k), args.dv = rows.output(g.v);
  const auto launch = args.dtype == DType::float16 ? launch_pipeline_backward<Arithmetic::float16>
                                                   : launch_pipeline_backward<Arithmetic::bfloat16>;
  map_streams(queries, Sum::dq, args), map_streams(keys, Sum::dk_and_dv, args);
  launch(Sum::dq, args, queries, workspace.stream());
  launch(Sum::dk_and_dv, args, keys, workspace.stream());
  rows.deliver();
}

}  // namespace unspool::cuda
