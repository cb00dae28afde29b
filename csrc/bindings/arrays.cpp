#include "bindings/arrays.h"

#include "base/text.h"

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

template <class Void, class Array>
View<Void> view_of(const char* op, const char* name, const Array& array) {
  const std::optional<DType> dtype = dtype_of(array.dtype());
  if (!dtype) {
    throw InvalidArgument(text(op, ": ", name, " is ", describe(array.dtype()),
                               ", but only float16, bfloat16, float32 and float64 are computed, "
                               "and masks may be bool"));
  }
  if (array.ndim() > Dims::max_rank) {
    throw InvalidArgument(text(op, ": ", name, " has ", array.ndim(), " dimensions, too many"));
  }
  const int kind = array.device_type();
  const bool on_gpu = kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value;
  if (!on_gpu && kind != nb::device::cpu::value && kind != nb::device::cuda_host::value) {
    throw Unsupported(text(op, ": ", name, " is neither on the CPU nor on a CUDA GPU"));
  }
  return {array.data(), *dtype, on_gpu ? Device::cuda(array.device_id()) : Device::cpu(),
          Dims(array.shape_ptr(), array.ndim()), Dims(array.stride_ptr(), array.ndim())};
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

}  // namespace

ConstTensor Arrays::input(const char* name, nb::handle array) {
  if (array.is_none()) return {};
  nb::ndarray<nb::ro> imported;
  if (!nb::try_cast(array, imported, false)) {
    throw InvalidArgument(text(op_, ": ", name, " cannot be read by DLPack"));
  }
  return view_of<const void>(op_, name, inputs_.emplace_back(std::move(imported)));
}

Tensor Arrays::output(nb::handle array) {
  if (array.is_none()) return {};
  return view_of<void>(op_, "an output",
                       outputs_.emplace_back(nb::cast<nb::ndarray<>>(array, false)));
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list sizes;
  for (std::int64_t size : dims) sizes.append(size);
  return nb::tuple(sizes);
}

Context context_of(nb::handle allocate, std::uintptr_t stream) {
  Context context;
  context.stream = to_stream(stream);
  if (!allocate.is_none()) {
    context.allocator = [allocate](std::size_t bytes) {
      return allocate_in_python(allocate, bytes);
    };
  }
  return context;
}

}  // namespace unspool::bindings
