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

}  // namespace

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
