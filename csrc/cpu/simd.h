// Vectors of the widest size that this translation unit is compiled for, and functions on them.
// All of it has internal linkage, so that no instruction set's copy can stand in for another's.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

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
  static constexpr int mantissa = 23, exponent_bias = 127, terms = 6;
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

  /// The first `count` lanes, if that is fewer than all; the others are zero.
  [[gnu::always_inline]] static Vector load(const T* from, std::int64_t count = lanes) {
    if (__builtin_expect(count < lanes, false)) return load_part(from, count);
    Vector v;
    std::memcpy(&v, from, sizeof v);
    return v;
  }

  [[gnu::always_inline]] static void store(T* to, Vector v, std::int64_t count = lanes) {
    if (__builtin_expect(count < lanes, false)) return store_part(to, v, count);
    std::memcpy(to, &v, sizeof v);
  }

  /// True in the first `count` lanes, where `count` is small enough for a lane to hold.
  [[gnu::always_inline]] static Bits first(std::int64_t count) {
    return numbers(std::make_index_sequence<lanes>{}) < static_cast<typename F::Integer>(count);
  }

  /// Transposes `lanes` vectors. With `fold`, leaves the sum of vector i in lane i of the first.
  template <bool fold, int distance = lanes / 2>
  [[gnu::always_inline]] static void transpose(Vector* v) {
#pragma GCC unroll 16
    for (int i = 0; i < (fold ? distance : lanes); ++i) {
      if (i & distance) continue;
      const auto each = std::make_index_sequence<lanes>{};
      const Vector low = exchange<distance, 0>(v[i], v[i + distance], each);
      const Vector high = exchange<distance, 1>(v[i], v[i + distance], each);
      v[i] = fold ? low + high : low;
      v[i + distance] = high;
    }
    if constexpr (distance > 1) transpose<fold, distance / 2>(v);
  }

  /// Combines all lanes, and leaves the result in each.
  template <int distance = lanes / 2, class Combine>
  [[gnu::always_inline]] static Vector across(Vector v, Combine combine) {
    const auto each = std::make_index_sequence<lanes>{};
    v = combine(exchange<distance, 0>(v, v, each), exchange<distance, 1>(v, v, each));
    if constexpr (distance > 1) return across<distance / 2>(v, combine);
    return v;
  }

  static Vector total(Vector v) {
    return across(v, [](Vector a, Vector b) { return a + b; });
  }

  /// Zero where the result would be subnormal. NaN stays NaN.
  [[gnu::always_inline]] static Vector exp(Vector x) {
    const Split s = split(x);
    return x < -limit ? Vector{} : s.power * s.rest + s.power;
  }

  [[gnu::always_inline]] static Vector sigmoid(Vector x) {
    const Split s = split(-x);
    return 1 / (s.power * s.rest + (s.power + 1));
  }

  /// Through exp(2x) - 1, which keeps the relative error small near zero.
  [[gnu::always_inline]] static Vector tanh(Vector x) {
    const Split s = split(2 * x);
    const Vector grown = s.power * s.rest + (s.power - 1);
    return grown / (grown + 2);
  }

 private:
  static constexpr T limit = static_cast<T>((F::exponent_bias - 2) * 0.6931471805599453);

#if defined(__AVX512F__)
  static __mmask16 mask(std::int64_t count) { return (1u << count * sizeof(T) / 4) - 1; }
  static Vector load_part(const T* from, std::int64_t count) {
    return Vector(_mm512_maskz_loadu_ps(mask(count), from));
  }
  static void store_part(T* to, Vector v, std::int64_t count) {
    _mm512_mask_storeu_ps(to, mask(count), __m512(v));
  }
#else
#ifdef __AVX2__
  static Vector load_part(const T* from, std::int64_t count) {
    return Vector(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(first(count))));
  }
#else
  [[gnu::noinline]] static Vector load_part(const T* from, std::int64_t count) {
    Vector v = {};
    for (std::int64_t i = 0; i < lanes - 1; ++i) v[i] = i < count ? from[i] : 0;
    return v;
  }
#endif
  /// AVX2's masked store takes longer than this loop on AMD's processors.
  [[gnu::noinline]] static void store_part(T* to, Vector v, std::int64_t count) {
    for (std::int64_t i = 0; i < lanes - 1; ++i) {
      if (i < count) to[i] = v[i];
    }
  }
#endif

  template <std::size_t... lane>
  static constexpr Bits numbers(std::index_sequence<lane...>) {
    return Bits{lane...};
  }

  /// One round of a transposition. It swaps blocks of 16 bytes or more, and interleaves within
  /// them, since each of those is one instruction.
  static constexpr int source_of(int lane, int distance, int half) {
    constexpr int group = 16 / sizeof(T);
    if (distance >= group) return lane + half * distance + (lane & distance ? lanes - distance : 0);
    return lane / group * group + half * group / 2 + lane % group / 2 + lane % 2 * lanes;
  }

  template <int distance, int half, std::size_t... lane>
  [[gnu::always_inline]] static Vector exchange(Vector a, Vector b, std::index_sequence<lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, source_of(lane, distance, half)...);
#else
    constexpr Bits sources{source_of(lane, distance, half)...};
    return __builtin_shuffle(a, b, sources);
#endif
  }

  /// NaN stays NaN. With constant bounds, GCC would compare and blend in place of min and max.
  [[gnu::always_inline]] static Vector clamp(Vector x) {
    Vector high = all(limit), low = all(-limit);
#ifdef __x86_64__
    asm("" : "+v"(high), "+v"(low));
#endif
    x = high < x ? high : x;
    return low > x ? low : x;
  }

  /// exp(x) = power * (1 + rest), where `power` is a power of two.
  struct Split {
    Vector power, rest;
  };

  [[gnu::always_inline]] static Split split(Vector x) {
    x = clamp(x);
    // Adding this leaves the nearest integer, as a biased exponent, in the low bits.
    constexpr T rounder = static_cast<T>((std::int64_t{1} << F::mantissa) + F::exponent_bias);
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
    return {reinterpret_cast<Vector>(reinterpret_cast<Bits>(shifted) << F::mantissa), series * r};
  }
};

}  // namespace
}  // namespace unspool::cpu
