#include "bindings/arrays.h"

#include "base/text.h"
#include "base/views.h"
#include "bindings/exchange.h"

namespace unspool::bindings {
namespace {

std::optional<DType> dtype_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return dtype.code == static_cast<int>(code) && dtype.bits == bits && dtype.lanes == 1;
  };
  if (is(Code::Float, 32)) return DType::float32;
  if (is(Code::Float, 16)) return DType::float16;
  if (is(Code::Bfloat, 16)) return DType::bfloat16;
  if (is(Code::Float, 64)) return DType::float64;
  if (is(Code::Bool, 8)) return DType::boolean;
  if (is(Code::UInt, 8)) return DType::uint8;
  if (is(Code::Int, 8)) return DType::int8;
  if (is(Code::Int, 16)) return DType::int16;
  // No length reaches the sign, and a mark need only differ from zero.
  if (is(Code::Int, 32) || is(Code::UInt, 32)) return DType::int32;
  if (is(Code::Int, 64) || is(Code::UInt, 64)) return DType::int64;
  return {};
}

std::string describe(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(dtype.code);
  const char* kind = code == Code::Int       ? "int"
                     : code == Code::UInt    ? "uint"
                     : code == Code::Complex ? "complex"
                                             : "float";
  return text(kind, int{dtype.bits});
}

/// What DLPack says of an array.
struct Shown {
  nb::dlpack::dtype dtype;
  int kind, index;
  std::size_t rank;
  const std::int64_t *shape, *strides;
};

template <class Void>
View<Void> view_of(const char* op, const char* name, Void* data, const Shown& array) {
  const std::optional<DType> dtype = dtype_of(array.dtype);
  if (!dtype) {
    throw InvalidArgument(text(op, ": ", name, " is ", describe(array.dtype),
                               ", but only float16, bfloat16, float32 and float64 are computed"));
  }
  if (array.rank > Dims::max_rank) {
    throw InvalidArgument(text(op, ": ", name, " has ", array.rank, " dimensions, too many"));
  }
  const int kind = array.kind;
  const bool on_gpu = kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value;
  if (!on_gpu && kind != nb::device::cpu::value && kind != nb::device::cuda_host::value) {
    throw Unsupported(text(op, ": ", name, " is neither on the CPU nor on a CUDA GPU"));
  }
  Dims strides(array.strides, array.rank);
  // CuPy divides a negative stride by the element's width as if it had no sign.
  for (int axis = 0; on_gpu && axis < strides.rank(); ++axis) {
    if (strides[axis] >> 60 <= 0) continue;
    const auto bytes = static_cast<std::uint64_t>(strides[axis]) * size_of(*dtype);
    strides[axis] = static_cast<Index>(bytes) / width_of(*dtype);
  }
  return {data, *dtype, on_gpu ? Device::cuda(array.index) : Device::cpu(),
          Dims(array.shape, array.rank), strides};
}

std::shared_ptr<void> allocate_in_python(nb::handle allocate, std::size_t bytes) {
  const nb::gil_scoped_acquire gil;
  try {
    // The array takes the GIL itself when it is let go.
    const auto array =
        std::make_shared<nb::ndarray<>>(nb::cast<nb::ndarray<>>(allocate(bytes), false));
    return {array, array->data()};
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_MemoryError)) throw;
    throw OutOfMemory(
        text("could not allocate ", bytes, " bytes: ", nb::str(error.value()).c_str()));
  }
}

std::shared_ptr<void> borrow(const Exchange& lender, nb::dlpack::device device, std::size_t bytes) {
  auto size = static_cast<std::int64_t>(bytes);
  Exchange::Array like{nullptr, device, 1, nb::dtype<std::uint8_t>(), &size, nullptr, 0};
  Exchange::Owned* made = nullptr;
  std::string complaint;
  const auto note = [](void* listener, const char*, const char* message) {
    *static_cast<std::string*>(listener) = message;
  };
  if (lender.allocate(&like, &made, &complaint, note) != 0) {
    throw OutOfMemory(text("could not allocate ", bytes, " bytes: ", complaint));
  }
  return {advance(made->array.data, static_cast<Index>(made->array.byte_offset)),
          [made](void*) { made->release(made); }};
}

Exchange::Array show(const Exchange& exchange, nb::handle array) {
  Exchange::Array shown;
  if (exchange.show(array.ptr(), &shown) != 0) throw nb::python_error();
  return shown;
}

}  // namespace

template <class Void, class Imported>
View<Void> Arrays::view(const char* name, nb::handle array, std::vector<Imported>& imported) {
  if (array.is_none()) return {};
  if (const Exchange* exchange = Exchange::of(array)) {
    const Exchange::Array a = show(*exchange, array);
    shown_.reserve(8);
    shown_.push_back(nb::borrow(array));
    return view_of<Void>(op_, name, advance(a.data, static_cast<Index>(a.byte_offset)),
                         {a.dtype, a.device.device_type, a.device.device_id,
                          static_cast<std::size_t>(a.ndim), a.shape, a.strides});
  }
  Imported& a = imported.emplace_back();
  if (!nb::try_cast(array, a, false)) {
    throw InvalidArgument(text(op_, ": ", name, " cannot be read by DLPack"));
  }
  return view_of<Void>(
      op_, name, a.data(),
      {a.dtype(), a.device_type(), a.device_id(), a.ndim(), a.shape_ptr(), a.stride_ptr()});
}

ConstTensor Arrays::input(const char* name, nb::handle array) {
  return view<const void>(name, array, inputs_);
}

Tensor Arrays::output(nb::handle array) { return view<void>("an output", array, outputs_); }

Dropout Arrays::dropout(double probability, std::uint64_t seed, nb::handle array, Device device) {
  const ConstTensor held = input("seed", array);
  if (held && (held.dtype != DType::int64 || count(held.shape) != 1 || held.device != device)) {
    throw InvalidArgument(text(op_, ": seed must be an integer, or one int64 on ", device));
  }
  return {probability, seed, static_cast<const std::uint64_t*>(held.data)};
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list sizes;
  for (std::int64_t size : dims) sizes.append(size);
  return nb::tuple(sizes);
}

Allocator allocator_of(nb::handle lender) {
  if (lender.is_none()) return {};
  if (const Exchange* exchange = Exchange::of(lender)) {
    return [exchange, device = show(*exchange, lender).device](std::size_t bytes) {
      return borrow(*exchange, device, bytes);
    };
  }
  return [lender](std::size_t bytes) { return allocate_in_python(lender, bytes); };
}

}  // namespace unspool::bindings
