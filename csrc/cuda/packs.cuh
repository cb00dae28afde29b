// A few neighbouring elements, as they lie in memory and as numbers.
#pragma once

#include <cstring>

#include "cuda/operands.cuh"

namespace unspool::cuda {

template <class Real, int size>
struct Reals {
  __device__ Real& operator[](int i) { return at[i]; }
  __device__ Real operator[](int i) const { return at[i]; }

  __device__ Reals operator+(Reals other) const {
#pragma unroll
    for (int i = 0; i < size; ++i) other[i] += at[i];
    return other;
  }

  /// These if `kept`, and else the others. A plain `?:` might choose between addresses, and so put
  /// both in memory.
  __device__ Reals where(bool kept, Reals others = {}) const {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const Real own = at[i], other = others[i];
      others[i] = kept ? own : other;
    }
    return others;
  }

  Real at[size] = {};
};

/// An index in two parts. A loop changes only the second, which is quicker to work with.
struct Offset {
  Index base;
  unsigned own;

  __device__ Offset operator+(unsigned more) const { return {base, own + more}; }

  template <class Bits>
  __device__ Bits* in(Bits* array) const {
    // This keeps the compiler from adding the two parts first.
    array += base;
    asm("" : "+l"(array));
    __builtin_assume(__isGlobal(array));
    return array + own;
  }
};

/// Loading is apart from decoding, so that a thread can have many loads on their way at once. An
/// array that is null reads as zeros, and is not written.
template <DType dtype, int size>
class Pack {
  using S = Storage<dtype>;
  using Bits = typename S::Bits;
  using Raw = std::conditional_t<size == 1, Bits,
                                 std::conditional_t<size * sizeof(Bits) == 8, uint2, uint4>>;

 public:
  using Values = Reals<typename S::Real, size>;

  Pack() = default;

  __device__ Pack(const void* array, Offset i) {
    if (array) *this = at(array, i);
  }

  /// Of an array that is there.
  __device__ static Pack at(const void* array, Offset i) {
    Pack pack;
    pack.raw_ = *reinterpret_cast<const Raw*>(i.in(static_cast<const Bits*>(array)));
    return pack;
  }

  __device__ Values values() const {
    Bits bits[size];
    memcpy(bits, &raw_, sizeof raw_);
    Values values;
#pragma unroll
    for (int i = 0; i < size; ++i) values[i] = S::decode(bits[i]);
    return values;
  }

  __device__ static void write(void* array, Offset i, Values values) {
    if (!array) return;
    Bits bits[size];
#pragma unroll
    for (int i = 0; i < size; ++i) bits[i] = S::encode(values[i]);
    Raw raw;
    memcpy(&raw, bits, sizeof raw);
    *reinterpret_cast<Raw*>(i.in(static_cast<Bits*>(array))) = raw;
  }

 private:
  Raw raw_{};
};

}  // namespace unspool::cuda
