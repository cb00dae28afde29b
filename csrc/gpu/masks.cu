#include "gpu/elements.cuh"
#include "gpu/masks.h"

namespace unspool::gpu {
namespace {

struct WriteBias {
  void* bias;
  const void* mask;
  DType bias_dtype, mask_dtype;
  Place shape, bias_strides, mask_strides;

  __device__ void operator()(Index i) const {
    const Place place = shape.locate(i);
    store_float(bias, bias_dtype, bias_strides.dot(place),
                load_bias(mask, mask_dtype, mask_strides.dot(place)));
  }
};

/// A thread takes every `shape.d`th element of a row, so rows within their length cost little.
template <class Word>
struct ZeroPadding {
  Word* data;
  Place shape, strides;
  Index size;
  const std::int32_t* lengths;

  __device__ void operator()(Index i) const {
    Place place = shape.locate(i);
    if (place.c < lengths[place.a]) return;
    for (; place.d < size; place.d += shape.d) data[strides.dot(place)] = {};
  }
};

/// A row that sees no key, or lies in the padding, may have any logarithm.
struct ToSoftmax {
  float2* tape;
  const float* logarithms;

  __device__ void operator()(Index i) const {
    tape[i] = isfinite(logarithms[i]) ? float2{logarithms[i], 1} : float2{0, 0};
  }
};

struct ToLogarithm {
  float* logarithms;
  const float2* tape;

  __device__ void operator()(Index i) const {
    logarithms[i] = tape[i].y == 0 ? 0 : tape[i].x - logf(tape[i].y);
  }
};

}  // namespace

void softmax_from_logarithms(void* tape, const float* logarithms, Index rows, Stream stream) {
  for_each("writing a tape", rows, stream, ToSoftmax{static_cast<float2*>(tape), logarithms});
}

void logarithms_from_softmax(float* logarithms, const void* tape, Index rows, Stream stream) {
  for_each("reading a tape", rows, stream,
           ToLogarithm{logarithms, static_cast<const float2*>(tape)});
}

void write_bias(const Tensor& bias, const ConstTensor& mask, Stream stream) {
  for_each("converting a mask", count(bias.shape), stream,
           WriteBias{bias.data, mask.data, bias.dtype, mask.dtype, Place::of(bias.shape),
                     Place::of(bias.strides), Place::of(mask.strides)});
}

void zero_padding(const Tensor& t, const std::int32_t* lengths, Stream stream) {
  const Dims threads{t.shape[0], t.shape[1], t.shape[2], 8};
  with_word(width_of(t.dtype), [&](auto word) {
    using Word = decltype(word);
    for_each("zeroing padding", count(threads), stream,
             ZeroPadding<Word>{static_cast<Word*>(t.data), Place::of(threads), Place::of(t.strides),
                               t.shape[3], lengths});
  });
}

}  // namespace unspool::gpu
