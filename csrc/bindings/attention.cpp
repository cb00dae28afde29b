#include "unspool/attention.h"

#include "bindings/calls.h"

namespace unspool::bindings {
namespace {

using Bound = std::optional<std::int64_t>;

class AttentionCall {
 public:
  AttentionCall(nb::handle q, nb::handle k, nb::handle v, nb::handle mask, bool causal,
                std::optional<double> scale, double dropout, nb::handle seed_array,
                std::uint64_t seed, Bound left, Bound right, Lengths q_lengths, Lengths kv_lengths,
                nb::handle q_lengths_array, nb::handle kv_lengths_array, nb::handle segments)
      : inputs_{arrays_.input("q", q),
                arrays_.input("k", k),
                arrays_.input("v", v),
                arrays_.input("mask", mask),
                causal,
                {left, right},
                std::move(q_lengths),
                std::move(kv_lengths),
                scale,
                {},
                arrays_.input("q_lengths", q_lengths_array),
                arrays_.input("kv_lengths", kv_lengths_array),
                arrays_.input("segments", segments)} {
    inputs_.dropout = arrays_.dropout(dropout, seed, seed_array, inputs_.q.device);
  }

  nb::tuple shape() const { return to_tuple(attention_shape(inputs_)); }

  /// For q, k and v: whether it is laid out as [batch, length, heads, size].
  nb::tuple heads_inside() const {
    const auto inside = [](const ConstTensor& t) {
      return t.shape[1] > 1 && t.shape[2] > 1 && 0 < t.strides[1] && t.strides[1] < t.strides[2];
    };
    return nb::make_tuple(inside(inputs_.q), inside(inputs_.k), inside(inputs_.v));
  }

  void forward(const Context& context, SharedTape* tape, nb::handle out) const {
    Arrays held("attention");
    const Tensor output = held.output(out);
    SharedTape::run(tape, inputs_.q.device,
                    [&](Tape* own) { attention_forward(inputs_, output, context, own); });
  }

  void backward(const Context& context, SharedTape& tape, nb::handle out, nb::handle dout,
                nb::handle dq, nb::handle dk, nb::handle dv) const {
    Arrays held("attention_backward");
    const ConstTensor output = held.input("the output", out);
    const ConstTensor incoming = held.input("the output's gradient", dout);
    const AttentionGradients gradients{held.output(dq), held.output(dk), held.output(dv)};
    SharedTape::run(&tape, inputs_.q.device, [&](Tape* own) {
      attention_backward(inputs_, output, incoming, gradients, *own, context);
    });
  }

 private:
  Arrays arrays_{"attention"};
  AttentionInputs inputs_;
};

std::pair<Index, Index> tape_size(std::size_t itemsize) {
  const TapeSize size = attention_tape_size(real_of(itemsize));
  return {size.each_row, size.fixed};
}

}  // namespace

void bind_attention(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<AttentionCall>(module, "AttentionCall")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle, bool, std::optional<double>,
                    double, nb::handle, std::uint64_t, Bound, Bound, Lengths, Lengths, nb::handle,
                    nb::handle, nb::handle>(),
           nullable("q"), nullable("k"), nullable("v"), optional("mask"), "causal"_a = false,
           optional("scale"), "dropout"_a = 0.0, optional("seed_array"), "seed"_a = 0,
           optional("left"), optional("right"), optional("q_lengths"), optional("kv_lengths"),
           optional("q_lengths_array"), optional("kv_lengths_array"), optional("segments"))
      .def("shape", &AttentionCall::shape)
      .def("heads_inside", &AttentionCall::heads_inside)
      .def("forward", &AttentionCall::forward, "context"_a, nullable("tape"), "out"_a)
      .def("backward", &AttentionCall::backward, "context"_a, "tape"_a, "out"_a, nullable("dout"),
           "dq"_a, "dk"_a, "dv"_a);
  module.def("attention_tape_size", tape_size, "itemsize"_a);
}

}  // namespace unspool::bindings
