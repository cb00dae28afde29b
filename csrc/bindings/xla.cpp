// The operators as XLA calls them for `unspool.jax`: on its stream and memory, and with no Python.
//
// python/unspool/jax/_ffi.py makes the calls. Operands and results come in a fixed order, and the
// attributes `operands` and `results` have a "1" for each that is there.
#include <string_view>

#include "bindings/calls.h"
#include "bindings/xla_abi.h"
#include "engine/recurrent.h"
#include "unspool/attention.h"

namespace unspool::bindings {
namespace {

DType dtype_of(xla::Type type) {
  constexpr std::pair<xla::Type, DType> types[] = {
      {xla::pred, DType::boolean}, {xla::s8, DType::int8},     {xla::s16, DType::int16},
      {xla::s32, DType::int32},    {xla::s64, DType::int64},   {xla::u8, DType::uint8},
      {xla::u32, DType::int32},    {xla::u64, DType::int64},   {xla::f16, DType::float16},
      {xla::f32, DType::float32},  {xla::f64, DType::float64}, {xla::bf16, DType::bfloat16}};
  for (const auto& [theirs, ours] : types) {
    if (theirs == type) return ours;
  }
  throw InvalidArgument(text("unspool has no use for XLA's type ", int{type}));
}

/// Hands out a frame's operands or results in their order.
class Sequence {
 public:
  Sequence(const xla::Buffers& buffers, std::string_view present, Device device)
      : next_(buffers.each), present_(present), device_(device) {}

  bool is_done() const { return present_.empty(); }

  Tensor operator()() {
    const bool is_there = present_.at(0) == '1';
    present_.remove_prefix(1);
    if (!is_there) return {};
    const xla::Buffer& b = **next_++;
    return {b.data, dtype_of(b.type), device_, Dims(b.shape, static_cast<std::size_t>(b.rank))};
  }

  /// All that are left, as weights.
  template <class T>
  std::vector<LayerOf<T>> layers() {
    std::vector<LayerOf<T>> found;
    while (!is_done()) {
      LayerOf<T>& layer = found.emplace_back();
      for (int which = 0; which < first_norm_member; ++which) member(layer, which) = (*this)();
    }
    return found;
  }

 private:
  xla::Buffer** next_;
  std::string_view present_;
  Device device_;
};

class Call {
 public:
  Call(const xla::Frame& frame, bool on_gpu)
      : frame_(frame),
        device_(on_gpu ? Device::cuda(ask<xla::GetDevice>(frame.api->get_device).index)
                       : Device::cpu()),
        operand(frame.operands, words("operands"), device_),
        result(frame.results, words("results"), device_) {
    context.engine = words("engine");
    context.tf32 = integer("tf32");
    context.deterministic = integer("deterministic");
    context.tune = integer("tune") != 0;
    context.tune_at_once = integer("tune") == 1;
    if (!on_gpu) return;
    context.stream =
        Stream(static_cast<CUstream_st*>(ask<xla::GetStream>(frame.api->get_stream).stream));
    context.allocator = [this](std::size_t bytes) { return allocate(bytes); };
  }

  std::string_view words(std::string_view name) const { return view(*attribute<xla::Text>(name)); }
  Index integer(std::string_view name) const {
    return *static_cast<Index*>(attribute<xla::Scalar>(name)->value);
  }
  double real(std::string_view name) const {
    return *static_cast<double*>(attribute<xla::Scalar>(name)->value);
  }

  /// The next operand is its seed.
  Dropout dropout() {
    return {real("dropout"), 0, static_cast<const std::uint64_t*>(operand().data)};
  }

 private:
  static std::string_view view(const xla::Text& t) { return {t.data, t.size}; }

  template <class Value>
  const Value* attribute(std::string_view name) const {
    const xla::Attributes& all = frame_.attributes;
    for (Index i = 0; i < all.count; ++i) {
      if (view(*all.names[i]) == name) return static_cast<const Value*>(all.each[i]);
    }
    throw InvalidArgument(text("a call from XLA lacks the attribute ", name));
  }

  bool failed(xla::Error* error) const {
    xla::DestroyError done{{}, error};
    if (error) frame_.api->destroy_error(&done);
    return error != nullptr;
  }

  template <class Question>
  Question ask(xla::Error* (*function)(Question*)) const {
    Question question{{}, frame_.execution, {}};
    if (failed(function(&question))) throw Error("XLA did not name its GPU and stream");
    return question;
  }

  /// XLA refuses to promise an alignment of more than 16.
  std::shared_ptr<void> allocate(std::size_t bytes) const {
    xla::Allocate asked{{}, frame_.execution, bytes, 16, nullptr};
    if (failed(frame_.api->allocate(&asked))) {
      throw OutOfMemory(text("XLA could not allocate ", bytes, " bytes"));
    }
    return {asked.data, [this, bytes](void* data) {
              xla::Free done{{}, frame_.execution, bytes, data};
              failed(frame_.api->free(&done));
            }};
  }

  const xla::Frame& frame_;
  Device device_;

 public:
  Sequence operand, result;
  Context context;
};

Tape tape_in(const Tensor& bytes) {
  return plain_tape(bytes.data, static_cast<std::size_t>(bytes_of(bytes)));
}

RnnInputs rnn_inputs(Call& call) {
  RnnInputs in;
  in.cell = static_cast<Cell>(call.integer("cell"));
  in.bidirectional = call.integer("bidirectional");
  in.batch_first = call.integer("batch_first");
  for (ConstTensor* t : {&in.x, &in.h0, &in.c0, &in.lengths_array, &in.resets}) *t = call.operand();
  in.dropout = call.dropout();
  in.weights = call.operand.layers<ConstTensor>();
  return in;
}

void run_rnn(Call& call) {
  const RnnResults<Tensor> outputs{call.result(), call.result(), call.result()};
  const Tensor bytes = call.result();
  Tape tape = tape_in(bytes);
  rnn_forward(rnn_inputs(call), outputs, call.context, bytes ? &tape : nullptr);
}

void run_rnn_backward(Call& call) {
  Tape tape = tape_in(call.operand());
  const Tensor y = call.operand();
  const RnnResults<ConstTensor> incoming{call.operand(), call.operand(), call.operand()};
  RnnGradients gradients{call.result(), call.result(), call.result(), {}};
  gradients.weights = call.result.layers<Tensor>();
  if (!gradients.weights.at(0).weight_ih) gradients.weights.clear();
  rnn_backward(rnn_inputs(call), y, incoming, gradients, tape, call.context);
}

AttentionInputs attention_inputs(Call& call) {
  AttentionInputs in;
  in.causal = call.integer("causal");
  in.scale = call.real("scale");
  in.window = {call.integer("left"), call.integer("right")};
  for (ConstTensor* t :
       {&in.q, &in.k, &in.v, &in.mask, &in.q_lengths_array, &in.kv_lengths_array, &in.segments}) {
    *t = call.operand();
  }
  in.dropout = call.dropout();
  return in;
}

void run_attention(Call& call) {
  const Tensor output = call.result(), bytes = call.result();
  Tape tape = tape_in(bytes);
  attention_forward(attention_inputs(call), output, call.context, bytes ? &tape : nullptr);
}

void run_attention_backward(Call& call) {
  Tape tape = tape_in(call.operand());
  const Tensor output = call.operand(), incoming = call.operand();
  const AttentionGradients gradients{call.result(), call.result(), call.result()};
  attention_backward(attention_inputs(call), output, incoming, gradients, tape, call.context);
}

xla::Error* error_of(const xla::Frame& frame, xla::Code code, const std::exception& error) {
  xla::MakeError asked{{}, error.what(), code};
  return frame.api->make_error(&asked);
}

template <void (*run)(Call&), bool on_gpu>
xla::Error* handle(xla::Frame* frame) {
  if (const xla::Extension* asked = frame->head.extension;
      asked && asked->kind == asked->of_metadata) {
    // Later minor versions only add to the interface, so we speak that of our caller.
    asked->metadata->version = {{}, 0, frame->api ? frame->api->version.minor : 1};
    asked->metadata->traits = 0;
    return nullptr;
  }
  try {
    Call call(*frame, on_gpu);
    run(call);
    return nullptr;
  } catch (const InvalidArgument& error) {
    return error_of(*frame, xla::invalid_argument, error);
  } catch (const OutOfMemory& error) {
    return error_of(*frame, xla::resource_exhausted, error);
  } catch (const Unsupported& error) {
    return error_of(*frame, xla::unimplemented, error);
  } catch (const std::exception& error) {
    return error_of(*frame, xla::internal, error);
  }
}

template <bool on_gpu>
nb::dict handlers() {
  const auto capsule = [](xla::Error* (*handler)(xla::Frame*)) {
    return nb::capsule(reinterpret_cast<void*>(handler));
  };
  nb::dict all;
  all["rnn"] = capsule(handle<run_rnn, on_gpu>);
  all["rnn_backward"] = capsule(handle<run_rnn_backward, on_gpu>);
  all["attention"] = capsule(handle<run_attention, on_gpu>);
  all["attention_backward"] = capsule(handle<run_attention_backward, on_gpu>);
  return all;
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def(
      "xla_handlers", [](bool on_gpu) { return on_gpu ? handlers<true>() : handlers<false>(); },
      nb::arg("on_gpu"));
}

}  // namespace unspool::bindings
