#include "engine/recurrent.h"

#include <nanobind/stl/vector.h>

#include "bindings/options.h"

namespace unspool::bindings {
namespace {

constexpr const char* op_names[] = {"rnn", "rnn", "lstm", "gru"};
constexpr const char* backward_names[] = {"rnn_backward", "rnn_backward", "lstm_backward",
                                          "gru_backward"};

struct Weights {
  Arrays arrays{"weights"};
  std::vector<LayerWeights> layers;
  bool bidirectional = false;

  Weights() = default;

  /// `members` has `member_count` arrays or Nones for each layer and direction.
  Weights(const nb::list& members, bool bidirectional)
      : layers(members.size() / member_count), bidirectional(bidirectional) {
    for (std::size_t i = 0; i < members.size(); ++i) {
      const int which = static_cast<int>(i % member_count);
      member(layers[i / member_count], which) = arrays.input(member_names[which], members[i]);
    }
  }

  Weights packed(nb::handle buffer, std::uintptr_t stream) const {
    Weights result;
    result.bidirectional = bidirectional;
    const Tensor target = result.arrays.output(buffer);
    const nb::gil_scoped_release release;
    result.layers = pack(layers, target, to_stream(stream));
    return result;
  }

  /// The offset in elements of each member in a packed buffer, in the order of `members`.
  std::vector<Index> offsets(nb::handle buffer) const {
    Arrays held("weights");
    const Tensor whole = held.output(buffer);
    std::vector<Index> result;
    for (const LayerTensors& layer : packed_views(layers, whole)) {
      for (auto which : layer_members<Tensor>) {
        if (!(layer.*which)) continue;
        const Index bytes =
            static_cast<char*>((layer.*which).data) - static_cast<char*>(whole.data);
        result.push_back(bytes / width_of(whole.dtype));
      }
    }
    return result;
  }
};

class RnnCall {
 public:
  RnnCall(Cell cell, nb::handle x, const Weights& weights, nb::handle h0, nb::handle c0,
          std::optional<std::vector<Index>> lengths, nb::handle resets, bool batch_first,
          double dropout, std::uint64_t seed)
      : arrays_(op_names[static_cast<int>(cell)]),
        inputs_{cell,
                arrays_.input("x", x),
                weights.layers,
                weights.bidirectional,
                batch_first,
                arrays_.input("h0", h0),
                arrays_.input("c0", c0),
                std::move(lengths),
                {dropout, seed},
                arrays_.input("resets", resets)} {}

  nb::tuple shapes() const {
    const RnnResults<Dims> shapes = rnn_shapes(inputs_);
    return nb::make_tuple(to_tuple(shapes.y), to_tuple(shapes.h), to_tuple(shapes.c));
  }

  std::optional<Tape> forward(nb::handle y, nb::handle h, nb::handle c, nb::handle allocate,
                              std::uintptr_t stream, const Options& options, bool record) const {
    Arrays held("rnn");
    const RnnResults<Tensor> outputs{held.output(y), held.output(h), held.output(c)};
    const Context context = context_of(allocate, stream, options);
    return recorded(record, [&](Tape* tape) { rnn_forward(inputs_, outputs, context, tape); });
  }

  void backward(Tape& tape, nb::handle y, nb::handle dy, nb::handle dh, nb::handle dc,
                nb::handle dx, nb::handle dh0, nb::handle dc0, nb::handle packed,
                nb::handle allocate, std::uintptr_t stream) const {
    Arrays held(backward_names[static_cast<int>(inputs_.cell)]);
    const ConstTensor output = held.input("y", y);
    const RnnResults<ConstTensor> incoming{held.input("dy", dy), held.input("dh", dh),
                                           held.input("dc", dc)};
    RnnGradients gradients{held.output(dx), held.output(dh0), held.output(dc0), {}};
    if (!packed.is_none()) gradients.weights = packed_views(inputs_.weights, held.output(packed));
    const Context context = context_of(allocate, stream);
    with_tape(tape,
              [&](Tape& own) { rnn_backward(inputs_, output, incoming, gradients, own, context); });
  }

 private:
  Arrays arrays_;
  RnnInputs inputs_;
};

}  // namespace

void bind_recurrent(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  nb::enum_<Cell>(module, "Cell")
      .value("relu", Cell::relu)
      .value("tanh", Cell::tanh)
      .value("lstm", Cell::lstm)
      .value("gru", Cell::gru);
  nb::class_<Weights>(module, "Weights")
      .def(nb::init<const nb::list&, bool>())
      .def("packed_size", [](const Weights& weights) { return packed_size(weights.layers); })
      .def("packed", &Weights::packed)
      .def("offsets", &Weights::offsets);
  nb::class_<RnnCall>(module, "RnnCall")
      .def(nb::init<Cell, nb::handle, const Weights&, nb::handle, nb::handle,
                    std::optional<std::vector<Index>>, nb::handle, bool, double, std::uint64_t>(),
           plain, any, plain, any, any, any, any, plain, plain, plain, nb::keep_alive<1, 4>())
      .def("shapes", &RnnCall::shapes)
      .def("forward", &RnnCall::forward, any, any, any, any, plain, plain, plain)
      .def("backward", &RnnCall::backward, plain, any, any, any, any, any, any, any, any, any,
           plain);
}

}  // namespace unspool::bindings
