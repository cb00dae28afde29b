#include "unspool/attention.h"

#include <nanobind/stl/vector.h>

#include "bindings/options.h"

namespace unspool::bindings {
namespace {

using Bound = std::optional<std::int64_t>;
using Lengths = std::optional<std::vector<std::int64_t>>;

class AttentionCall {
 public:
  AttentionCall(nb::handle q, nb::handle k, nb::handle v, nb::handle mask, bool causal, Bound left,
                Bound right, Lengths q_lengths, Lengths kv_lengths, std::optional<double> scale,
                double dropout, std::uint64_t seed)
      : inputs_{arrays_.input("q", q),
                arrays_.input("k", k),
                arrays_.input("v", v),
                arrays_.input("mask", mask),
                causal,
                {left, right},
                std::move(q_lengths),
                std::move(kv_lengths),
                scale,
                {dropout, seed}} {}

  nb::tuple shape() const { return to_tuple(attention_shape(inputs_)); }

  /// For q, k and v: whether it is laid out as [batch, length, heads, size].
  nb::tuple heads_inside() const {
    const auto inside = [](const ConstTensor& t) {
      return t.shape[1] > 1 && t.shape[2] > 1 && 0 < t.strides[1] && t.strides[1] < t.strides[2];
    };
    return nb::make_tuple(inside(inputs_.q), inside(inputs_.k), inside(inputs_.v));
  }

  std::optional<Tape> forward(nb::handle out, nb::handle allocate, std::uintptr_t stream,
                              const Options& options, bool record) const {
    Arrays held("attention");
    const Tensor output = held.output(out);
    const Context context = context_of(allocate, stream, options);
    return recorded(record, [&](Tape* tape) { attention_forward(inputs_, output, context, tape); });
  }

  void backward(Tape& tape, nb::handle out, nb::handle dout, nb::handle dq, nb::handle dk,
                nb::handle dv, nb::handle allocate, std::uintptr_t stream) const {
    Arrays held("attention_backward");
    const ConstTensor output = held.input("the output", out);
    const ConstTensor incoming = held.input("the output's gradient", dout);
    const AttentionGradients gradients{held.output(dq), held.output(dk), held.output(dv)};
    const Context context = context_of(allocate, stream);
    with_tape(tape, [&](Tape& own) {
      attention_backward(inputs_, output, incoming, gradients, own, context);
    });
  }

 private:
  Arrays arrays_{"attention"};
  AttentionInputs inputs_;
};

}  // namespace

void bind_attention(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  nb::class_<AttentionCall>(module, "AttentionCall")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle, bool, Bound, Bound, Lengths,
                    Lengths, std::optional<double>, double, std::uint64_t>(),
           any, any, any, any, plain, any, any, any, any, any, plain, plain)
      .def("shape", &AttentionCall::shape)
      .def("heads_inside", &AttentionCall::heads_inside)
      .def("forward", &AttentionCall::forward, any, any, plain, plain, plain)
      .def("backward", &AttentionCall::backward, plain, any, any, any, any, any, any, plain);
}

}  // namespace unspool::bindings
