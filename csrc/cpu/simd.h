// Vectors of the widest size that this translation unit is compiled for, and functions on them.
// All of it has internal linkage, so that no instruction set's copy can stand in for another's.
#pragma once

#include <cstdint>
#include <cstring>

namespace unspool::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32, vector_registers = 16;
#else
constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class T>
struct Format;

template <>
struct Format<float> {
  using Integer = std::int32_t;
  static constexpr int mantissa = 23, exponent_bias = 127, terms = 7;
  static constexpr float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
};

template <>
struct Format<double> {
  using Integer = std::int64_t;
  static constexpr int mantissa = 52, exponent_bias = 1023, terms = 13;
  static constexpr double ln2_high = 6.93147180369123816490e-1,
                          ln2_low = 1.90821492927058770002e-10;
};

template <class T>
struct Simd {
  using F = Format<T>;
  typedef T Vector __attribute__((vector_size(vector_bytes)));
  typedef typename F::Integer Bits __attribute__((vector_size(vector_bytes)));
  static constexpr std::int64_t lanes = vector_bytes / sizeof(T);

  static Vector all(T value) { return value - Vector{}; }

  /// The first `count` lanes, if that is fewer than all; the others are `padding`.
  [[gnu::always_inline]] static Vector load(const T* from, std::int64_t count = lanes,
                                            T padding = 0) {
    Vector v;
    if (__builtin_expect(count >= lanes, true)) {
      std::memcpy(&v, from, sizeof v);
      return v;
    }
    return load_part(from, count, padding);
  }

  [[gnu::always_inline]] static void store(T* to, Vector v, std::int64_t count = lanes) {
    if (__builtin_expect(count >= lanes, true)) {
      std::memcpy(to, &v, sizeof v);
    } else {
      store_part(to, v, count);
    }
  }

  /// Zero where the result would be subnormal. NaN stays NaN.
  [[gnu::always_inline]] static Vector exp(Vector x) {
    const Split s = split(x);
    return x < -limit ? Vector{} : s.power * s.rest + s.power;
  }

  [[gnu::always_inline]] static Vector sigmoid(Vector x) { return 1 / (1 + exp(-x)); }

  /// Through exp(2x) - 1, which keeps the relative error small near zero.
  [[gnu::always_inline]] static Vector tanh(Vector x) {
    const Split s = split(2 * x);
    const Vector grown = s.power * s.rest + (s.power - 1);
    return grown / (grown + 2);
  }

 private:
  static constexpr T limit = static_cast<T>((F::exponent_bias - 2) * 0.6931471805599453);

  [[gnu::noinline]] static Vector load_part(const T* from, std::int64_t count, T padding) {
    Vector v = all(padding);
    for (std::int64_t i = 0; i < count; ++i) v[i] = from[i];
    return v;
  }

  [[gnu::noinline]] static void store_part(T* to, Vector v, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = v[i];
  }

  /// exp(x) = power * (1 + rest), where `power` is a power of two.
  struct Split {
    Vector power, rest;
  };

  [[gnu::always_inline]] static Split split(Vector x) {
    x = x > limit ? all(limit) : x;
    x = x < -limit ? all(-limit) : x;
    // Adding this leaves the nearest integer in the low bits of the mantissa.
    constexpr T rounder = static_cast<T>(std::int64_t{3} << (F::mantissa - 1));
    const Vector shifted = x * static_cast<T>(1.4426950408889634) + rounder;
    const Vector whole = shifted - rounder;
    const Vector r = x - whole * F::ln2_high - whole * F::ln2_low;

    double factorial = 1;
#pragma GCC unroll 16
    for (int k = 2; k <= F::terms; ++k) factorial *= k;
    Vector series = all(static_cast<T>(1 / factorial));
#pragma GCC unroll 16
    for (int k = F::terms; k > 1; --k) {
      factorial /= k;
      series = series * r + static_cast<T>(1 / factorial);
    }
    const Bits exponent = reinterpret_cast<Bits>(shifted) - reinterpret_cast<Bits>(all(rounder));
    return {reinterpret_cast<Vector>((exponent + F::exponent_bias) << F::mantissa), series * r};
  }
};

}  // namespace
}  // namespace unspool::cpu
