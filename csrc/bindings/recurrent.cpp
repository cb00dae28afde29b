#include "engine/recurrent.h"

#include "bindings/calls.h"
#include "core/recurrent_check.h"

namespace unspool::bindings {
namespace {

struct Weights {
  Arrays arrays{"weights"};
  std::vector<LayerWeights> layers;
  bool bidirectional = false;

  Weights() = default;

  /// `members` has an array or None for each member of each layer and direction, but the norms.
  Weights(const nb::list& members, bool bidirectional)
      : layers(members.size() / first_norm_member), bidirectional(bidirectional) {
    for (std::size_t i = 0; i < members.size(); ++i) {
      const int which = static_cast<int>(i % first_norm_member);
      member(layers[i / first_norm_member], which) = arrays.input(member_names[which], members[i]);
    }
  }

  /// `flat` is in the order of `torch.nn`, with no Nones. A layer's norms come last.
  static Weights of_module(nb::sequence flat, Cell cell, bool bidirectional, bool bias,
                           bool projected) {
    constexpr int order[] = {0, 1, 3, 4, 2, 5, 6, 7, 8};
    const bool normed = cells::shape_of(cell).normalised;
    const bool normed_c = normed && cells::shape_of(cell).has_c();
    const bool present[] = {true, true, projected, bias, bias, normed, normed, normed_c, normed_c};
    const std::size_t each = std::count(present, present + member_count, true),
                      given = nb::len(flat);
    if (given % each)
      throw InvalidArgument(text("there are ", given, " weights, but a layer has ", each));
    Weights result;
    result.bidirectional = bidirectional;
    result.layers.resize(given / each);
    std::size_t next = 0;
    for (LayerWeights& layer : result.layers) {
      for (int which : order) {
        if (present[which])
          member(layer, which) = result.arrays.input(member_names[which], nb::object(flat[next++]));
      }
    }
    return result;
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
          nb::handle lengths_array, nb::handle resets, Lengths lengths, bool batch_first,
          double dropout, std::uint64_t seed, nb::handle seed_array, double epsilon)
      : arrays_(name_of(cell)),
        inputs_{cell,
                arrays_.input("x", x),
                weights.layers,
                weights.bidirectional,
                batch_first,
                arrays_.input("h0", h0),
                arrays_.input("c0", c0),
                std::move(lengths),
                {},
                arrays_.input("resets", resets),
                arrays_.input("lengths", lengths_array),
                epsilon} {
    inputs_.dropout = arrays_.dropout(dropout, seed, seed_array, inputs_.x.device);
  }

  /// A whole forward pass of a module, since a small one would feel each step taken in Python.
  /// `empty(shape, strides, dtype)` makes y, h and c. Unless it is None, `share` exports them.
  static nb::tuple run(Cell cell, bool bidirectional, bool bias, bool projected, double epsilon,
                       const Context& context, SharedTape* tape, nb::handle empty, nb::handle dtype,
                       nb::handle share, nb::handle x, nb::handle h0, nb::handle c0,
                       nb::handle lengths, nb::handle resets, nb::sequence flat) {
    const Weights weights = Weights::of_module(flat, cell, bidirectional, bias, projected);
    const RnnCall call(cell, x, weights, h0, c0, lengths, resets, {}, false, 0, 0, nb::none(),
                       epsilon);
    const auto make = [&](const Dims& s) -> nb::object {
      if (!s.rank()) return nb::none();
      return empty(nb::make_tuple(s[0], s[1], s[2]), nb::make_tuple(s[1] * s[2], s[2], 1), dtype);
    };
    const auto shown = [&](const nb::object& t) {
      return share.is_none() || t.is_none() ? t : share(t);
    };
    const RnnResults<Dims> shapes = rnn_shapes(call.inputs_);
    const nb::object y = make(shapes.y), h = make(shapes.h), c = make(shapes.c);
    call.forward(context, tape, shown(y), shown(h), shown(c));
    return nb::make_tuple(y, h, c);
  }

  nb::tuple shapes() const {
    const RnnResults<Dims> shapes = rnn_shapes(inputs_);
    return nb::make_tuple(to_tuple(shapes.y), to_tuple(shapes.h), to_tuple(shapes.c));
  }

  void forward(const Context& context, SharedTape* tape, nb::handle y, nb::handle h,
               nb::handle c) const {
    Arrays held("rnn");
    const RnnResults<Tensor> outputs{held.output(y), held.output(h), held.output(c)};
    SharedTape::run(tape, inputs_.x.device,
                    [&](Tape* own) { rnn_forward(inputs_, outputs, context, own); });
  }

  void backward(const Context& context, SharedTape& tape, nb::handle y, nb::handle dy,
                nb::handle dh, nb::handle dc, nb::handle dx, nb::handle dh0, nb::handle dc0,
                nb::handle packed) const {
    const std::string op = std::string(name_of(inputs_.cell)) + "_backward";
    Arrays held(op.c_str());
    const ConstTensor output = held.input("y", y);
    const RnnResults<ConstTensor> incoming{held.input("dy", dy), held.input("dh", dh),
                                           held.input("dc", dc)};
    RnnGradients gradients{held.output(dx), held.output(dh0), held.output(dc0), {}};
    if (!packed.is_none()) gradients.weights = packed_views(inputs_.weights, held.output(packed));
    SharedTape::run(&tape, inputs_.x.device, [&](Tape* own) {
      rnn_backward(inputs_, output, incoming, gradients, *own, context);
    });
  }

 private:
  Arrays arrays_;
  RnnInputs inputs_;
};

std::pair<Index, Index> plain_tape_size(Cell cell, std::size_t itemsize, Index hidden,
                                        Index projection, Index layers, bool bidirectional) {
  const TapeSize size =
      rnn_tape_size({cell, real_of(itemsize), hidden, projection, layers, bidirectional});
  return {size.each_row, size.fixed};
}

}  // namespace

void bind_recurrent(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<Cell> names(module, "Cell");
  for (int i = 0; i < cells::count<>; ++i) names.value(cells::shape_of(Cell{i}).name, Cell{i});
  nb::class_<Weights>(module, "Weights")
      .def(nb::init<const nb::list&, bool>(), "members"_a, "bidirectional"_a)
      .def_static("of_module", &Weights::of_module, "flat"_a, "cell"_a, "bidirectional"_a, "bias"_a,
                  "projected"_a)
      .def("packed_size", [](const Weights& weights) { return packed_size(weights.layers); })
      .def("packed", &Weights::packed, "buffer"_a, "stream"_a)
      .def("offsets", &Weights::offsets, "buffer"_a);
  nb::class_<RnnCall>(module, "RnnCall")
      .def(nb::init<Cell, nb::handle, const Weights&, nb::handle, nb::handle, nb::handle,
                    nb::handle, Lengths, bool, double, std::uint64_t, nb::handle, double>(),
           "cell"_a, nullable("x"), "weights"_a, optional("h0"), optional("c0"),
           optional("lengths_array"), optional("resets"), optional("lengths"),
           "batch_first"_a = false, "dropout"_a = 0.0, "seed"_a = 0, optional("seed_array"),
           "epsilon"_a = 0.0, nb::keep_alive<1, 4>())
      .def_static("run", &RnnCall::run, "cell"_a, "bidirectional"_a, "bias"_a, "projected"_a,
                  "epsilon"_a, "context"_a, nullable("tape"), "empty"_a, "dtype"_a,
                  nullable("share"), "x"_a, nullable("h0"), nullable("c0"), nullable("lengths"),
                  nullable("resets"), "flat"_a)
      .def("shapes", &RnnCall::shapes)
      .def("forward", &RnnCall::forward, "context"_a, nullable("tape"), "y"_a, "h"_a, nullable("c"))
      .def("backward", &RnnCall::backward, "context"_a, "tape"_a, "y"_a, nullable("dy"),
           nullable("dh"), nullable("dc"), nullable("dx"), nullable("dh0"), nullable("dc0"),
           nullable("packed"));
  module.def("rnn_tape_size", plain_tape_size, "cell"_a, "itemsize"_a, "hidden"_a, "projection"_a,
             "layers"_a, "bidirectional"_a);
}

}  // namespace unspool::bindings
