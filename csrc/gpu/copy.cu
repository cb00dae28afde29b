#include "gpu/copy.h"
#include "gpu/elements.cuh"

namespace unspool::gpu {
namespace {

template <class Word>
struct Assign {
  Word* target;
  const Word* source;
  Place shape, target_strides, source_strides;

  __device__ void operator()(Index i) const {
    const Place place = shape.locate(i);
    target[target_strides.dot(place)] = source ? source[source_strides.dot(place)] : Word{};
  }
};

/// A warp takes a row of the target, or a piece of a long one.
template <class Word>
struct CopyCorner {
  static constexpr int each_lane = 8;
  Word* target;
  const Word* source;
  Index width, pieces, rows, columns;

  __device__ void operator()(Index i) const {
    const Index row = i / 32 / pieces, first = i / 32 % pieces * 32 * each_lane + i % 32;
    Word words[each_lane] = {};
#pragma unroll
    for (int k = 0; k < each_lane; ++k) {
      const Index column = first + 32 * k;
      if (row < rows && column < columns) words[k] = source[row * columns + column];
    }
#pragma unroll
    for (int k = 0; k < each_lane; ++k) {
      if (first + 32 * k < width) target[row * width + first + 32 * k] = words[k];
    }
  }
};

// A kernel's arguments may take 4 KB.
constexpr int upload_capacity = 960;
constexpr int segment_capacity = 64;

struct Upload {
  std::int32_t* target;
  std::int32_t values[upload_capacity];
};

__global__ void upload_kernel(const Upload upload) {
  upload.target[threadIdx.x] = upload.values[threadIdx.x];
}

struct Segments {
  Segment at[segment_capacity];
};

template <class Word>
__device__ void copy_words(const Segment& segment) {
  const Index words = segment.bytes / static_cast<Index>(sizeof(Word));
  for (Index i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    static_cast<Word*>(segment.target)[i] = static_cast<const Word*>(segment.source)[i];
  }
}

__global__ void segments_kernel(const Segments segments) {
  const Segment segment = segments.at[blockIdx.y];
  const auto bits = reinterpret_cast<Index>(segment.target) |
                    reinterpret_cast<Index>(segment.source) | segment.bytes;
  bits % 16 == 0 ? copy_words<uint4>(segment) : copy_words<std::uint16_t>(segment);
}

}  // namespace

void assign(const Tensor& target, const ConstTensor& source, Stream stream) {
  if (is_contiguous(target) && (!source || is_contiguous(source))) {
    const auto bytes = static_cast<std::size_t>(bytes_of(target));
    return check(source ? cudaMemcpyAsync(target.data, source.data, bytes, cudaMemcpyDeviceToDevice,
                                          stream.handle())
                        : cudaMemsetAsync(target.data, 0, bytes, stream.handle()),
                 "a copy on the GPU");
  }
  with_word(width_of(target.dtype), [&](auto word) {
    using Word = decltype(word);
    for_each("a strided copy", count(target.shape), stream,
             Assign<Word>{static_cast<Word*>(target.data), static_cast<const Word*>(source.data),
                          Place::of(target.shape), Place::of(target.strides),
                          Place::of(source.strides)});
  });
}

void copy_corner(const Tensor& target, const void* source, Index rows, Index columns,
                 Stream stream) {
  with_word(width_of(target.dtype), [&](auto word) {
    using Word = decltype(word);
    const Index width = target.shape[1], pieces = ceil_div(width, 32 * CopyCorner<Word>::each_lane);
    for_each("padding a matrix", target.shape[0] * pieces * 32, stream,
             CopyCorner<Word>{static_cast<Word*>(target.data), static_cast<const Word*>(source),
                              width, pieces, rows, columns});
  });
}

void upload(std::int32_t* target, const std::vector<std::int32_t>& values, Stream stream) {
  const auto total = static_cast<Index>(values.size());
  for (Index first = 0; first < total; first += upload_capacity) {
    const auto size = static_cast<unsigned>(std::min<Index>(upload_capacity, total - first));
    Upload part{target + first, {}};
    std::copy_n(values.begin() + first, size, part.values);
    upload_kernel<<<1, size, 0, stream.handle()>>>(part);
    check_launch("an upload");
  }
}

void copy_segments(const std::vector<Segment>& segments, Stream stream) {
  constexpr int threads = 256;
  for (std::size_t first = 0; first < segments.size(); first += segment_capacity) {
    const auto size = std::min<std::size_t>(segment_capacity, segments.size() - first);
    Segments part{};
    std::copy_n(segments.begin() + first, size, part.at);
    Index longest = 1;
    for (const Segment& segment : part.at) longest = std::max(longest, segment.bytes);
    const auto blocks = std::min<Index>(ceil_div(longest, 64 * threads), 1024);
    const dim3 grid(static_cast<unsigned>(blocks), static_cast<unsigned>(size));
    segments_kernel<<<grid, threads, 0, stream.handle()>>>(part);
    check_launch("a copy of weights");
  }
}

int probe_architecture() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, upload_kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    return 0;
  }
  check(status, "loading the kernels");
  return attributes.ptxVersion;
}

}  // namespace unspool::gpu
