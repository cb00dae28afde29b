// Elements as the recurrent kernels store them, and as the tensor cores take them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/mma.cuh"

namespace unspool::cuda {

template <DType type>
struct Storage {
  static constexpr DType dtype = type;
  static constexpr bool half = type == DType::float16 || type == DType::bfloat16;
  /// The type in which it is computed.
  using Real = std::conditional_t<type == DType::float64, double, float>;
  using Bits =
      std::conditional_t<half, std::uint16_t,
                         std::conditional_t<type == DType::float32, std::uint32_t, double>>;

  __device__ static Real decode(Bits bits) {
    if constexpr (type == DType::float16) {
      return __half2float(__ushort_as_half(bits));
    } else if constexpr (type == DType::float64) {
      return bits;
    } else {
      return __uint_as_float(unsigned{bits} << (half ? 16 : 0));
    }
  }

  __device__ static Bits encode(Real x) {
    if constexpr (type == DType::float16) {
      return __half_as_ushort(__float2half_rn(x));
    } else if constexpr (type == DType::bfloat16) {
      return __bfloat16_as_ushort(__float2bfloat16_rn(x));
    } else if constexpr (type == DType::float32) {
      return __float_as_uint(x);
    } else {
      return x;
    }
  }
};

template <Arithmetic arithmetic>
struct Elements : Storage<dtype_of(arithmetic)> {
  using S = Storage<dtype_of(arithmetic)>;
  using S::decode, S::encode;
  using typename S::Bits;
  /// Elements in 16 bytes.
  static constexpr int each_packet = 16 / sizeof(Bits);

  /// A word of stored elements, for the tensor cores. Rounding to TF32 leaves a bit clear.
  __device__ static unsigned operand(unsigned word) {
    return S::half ? word : round_to_tf32(__uint_as_float(word)) & ~1u;
  }

  __device__ static const Bits* address(const void* array, int i) {
    return static_cast<const Bits*>(array) + i;
  }

  __device__ static Bits fetch(const void* array, int i) { return *address(array, i); }

  /// Zero if there is no array.
  __device__ static float read(const void* array, int i) {
    return array ? decode(fetch(array, i)) : 0;
  }

  __device__ static void write(void* array, int i, float x) {
    static_cast<Bits*>(array)[i] = encode(x);
  }
};

struct Words {
  unsigned at[4] = {};
};

/// The packet whose element i is `element(i)`.
template <Arithmetic arithmetic, class Element>
__device__ __forceinline__ Words words_of(Element element) {
  constexpr int each_packet = Elements<arithmetic>::each_packet, each_word = each_packet / 4;
  Words words;
#pragma unroll
  for (int i = 0; i < each_packet; ++i) {
    words.at[i / each_word] |= static_cast<unsigned>(element(i)) << (i % each_word * 16);
  }
  return words;
}

}  // namespace unspool::cuda
