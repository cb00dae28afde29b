#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "unspool/error.h"

namespace unspool {

/// The operators compute on the floating-point types. The others are for masks and lengths.
enum class DType { boolean, float16, bfloat16, float32, float64, uint8, int8, int16, int32, int64 };

constexpr std::size_t size_of(DType dtype) {
  return dtype == DType::boolean || dtype == DType::uint8 || dtype == DType::int8 ? 1
         : dtype == DType::float32 || dtype == DType::int32                       ? 4
         : dtype == DType::float64 || dtype == DType::int64                       ? 8
                                                                                  : 2;
}

struct Device {
  enum class Kind { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  constexpr bool is_cuda() const { return kind == Kind::cuda; }
  friend constexpr bool operator==(Device a, Device b) {
    return a.kind == b.kind && a.index == b.index;
  }
  friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }
};

/// A shape, or strides in elements.
class Dims {
 public:
  static constexpr int max_rank = 4;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.size()) {}
  explicit Dims(const std::int64_t* values, std::size_t rank) : rank_(static_cast<int>(rank)) {
    if (rank > max_rank) throw InvalidArgument("a tensor has at most 4 dimensions");
    std::copy_n(values, rank, values_.begin());
  }

  int rank() const { return rank_; }
  std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + rank_; }
  friend bool operator==(const Dims& a, const Dims& b) {
    return a.rank_ == b.rank_ && a.values_ == b.values_;
  }
  friend bool operator!=(const Dims& a, const Dims& b) { return !(a == b); }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int rank_ = 0;
};

/// A view of the caller's memory. A default-constructed view stands for an argument left out.
template <class Void>
struct View {
  Void* data = nullptr;
  DType dtype = DType::float32;
  Device device;
  Dims shape;
  Dims strides;

  View() = default;
  View(Void* data, DType dtype, Device device, Dims shape, Dims strides)
      : data(data), dtype(dtype), device(device), shape(shape), strides(strides), present_(true) {}

  /// A row-major view.
  View(Void* data, DType dtype, Device device, Dims shape)
      : View(data, dtype, device, shape, shape) {
    std::uint64_t stride = 1;  // Unsigned: an overflow is reported later, by the operator.
    for (int axis = shape.rank(); axis-- > 0;) {
      strides[axis] = static_cast<std::int64_t>(stride);
      stride *= static_cast<std::uint64_t>(shape[axis]);
    }
  }

  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  View(const View<Other>& other) {
    if (other) *this = View(other.data, other.dtype, other.device, other.shape, other.strides);
  }

  explicit operator bool() const { return present_; }

 private:
  bool present_ = false;
};

using Tensor = View<void>;
using ConstTensor = View<const void>;

}  // namespace unspool
