#include "gpu/elements.cuh"
#include "gpu/rows.h"

namespace unspool::gpu {
namespace {

/// A padded batch, as a tensor of four axes whose first has size 1.
struct Batch {
  Place shape, strides;
  RowMap map;

  Index size() const { return shape.b * shape.c * shape.d; }

  /// The place's index in the packed rows, or the negative row that the map gives.
  __device__ Index packed(const Place& p) const {
    const Index row = map.row(p.b, p.c);
    return row < 0 ? row : row * shape.d + p.d;
  }
};

/// Calls `launch` with the widest word that suits all the arrays, and the batch counted in words.
template <class Launch>
void in_words(const ConstTensor& padded, const RowMap& map,
              std::initializer_list<const void*> others, Launch launch) {
  const ConstTensor full = with_full_rank(padded);
  Batch batch{Place::of(full.shape), Place::of(full.strides), map};
  const Index width = width_of(padded.dtype), lanes = 16 / width;
  const bool wide = batch.strides.d == 1 && batch.shape.d % lanes == 0 &&
                    has_aligned_rows(padded, 16) &&
                    std::all_of(others.begin(), others.end(),
                                [](const void* other) { return is_aligned(other, 16); });
  if (wide) {
    batch.shape.d /= lanes;
    batch.strides.b /= lanes;
    batch.strides.c /= lanes;
  }
  with_word(wide ? 16 : width, [&](auto word) { launch(word, batch); });
}

template <class Word>
struct Pack {
  Word* packed;
  const Word* padded;
  Batch batch;

  __device__ void operator()(Index i) const {
    const Place place = batch.shape.locate(i);
    if (const Index at = batch.packed(place); at >= 0)
      packed[at] = padded[batch.strides.dot(place)];
  }
};

template <class Word>
struct Unpack {
  Word* padded;
  const Word *packed, *filler;
  Batch batch;

  __device__ void operator()(Index i) const {
    const Place place = batch.shape.locate(i);
    const Index from = batch.packed(place), to = batch.strides.dot(place);
    padded[to] = from >= 0 ? packed[from] : from == padding_row && filler ? filler[to] : Word{};
  }
};

struct Drop {
  void* target;
  const void* source;
  DType dtype;
  Batch batch;
  DropoutMask mask;
  Index first;

  __device__ void operator()(Index i) const {
    const Index at = batch.packed(batch.shape.locate(i));
    if (at < 0) return;
    const double factor = mask.seeded().keeps(first + i) ? mask.gain : 0;
    if (dtype == DType::float64) {
      static_cast<double*>(target)[at] = factor * static_cast<const double*>(source)[at];
    } else {
      store_float(target, dtype, at, static_cast<float>(factor) * load_float(source, dtype, at));
    }
  }
};

}  // namespace

void pack_rows(void* packed, const ConstTensor& padded, const RowMap& map, Stream stream) {
  in_words(padded, map, {packed}, [&](auto word, const Batch& batch) {
    using Word = decltype(word);
    for_each("packing sequences", batch.size(), stream,
             Pack<Word>{static_cast<Word*>(packed), static_cast<const Word*>(padded.data), batch});
  });
}

void unpack_rows(const Tensor& padded, const void* packed, const void* filler, const RowMap& map,
                 Stream stream) {
  in_words(padded, map, {packed, filler}, [&](auto word, const Batch& batch) {
    using Word = decltype(word);
    for_each("unpacking sequences", batch.size(), stream,
             Unpack<Word>{static_cast<Word*>(padded.data), static_cast<const Word*>(packed),
                          static_cast<const Word*>(filler), batch});
  });
}

void drop_rows(void* target, const void* source, DType dtype, const Dims& shape, const RowMap& map,
               const DropoutMask& mask, Index first, Stream stream) {
  const Batch batch{{1, shape[0], shape[1], shape[2]}, {}, map};
  for_each("dropout", batch.size(), stream, Drop{target, source, dtype, batch, mask, first});
}

}  // namespace unspool::gpu
