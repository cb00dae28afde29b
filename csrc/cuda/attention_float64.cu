// Attention in float64, which is for checking gradients rather than for speed.
//
// A warp owns one row of a result, and sums into it in global memory. Its lanes each find the
// weight of one of 32 rows of the other side, and then share the columns. Memory is linear in the
// length, the order of every sum is fixed, and no warp waits for another.
#include "cuda/attention_sight.cuh"
#include "cuda/mma.cuh"
#include "gpu/elements.cuh"

namespace unspool::cuda {
namespace {

template <class Void>
__device__ auto* row_in(const Matrices<Void>& m, Index b, Index head, Index row) {
  using Element = std::conditional_t<std::is_const_v<Void>, const double, double>;
  return static_cast<Element*>(m.data) + b * m.batch_stride + head * m.head_stride +
         row * m.row_stride;
}

__device__ double dot(const double* a, const double* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

template <class Combine>
__device__ double across_warp(double value, Combine combine) {
  for (int gap = 16; gap > 0; gap /= 2) {
    value = combine(value, __shfl_xor_sync(whole_warp, value, gap));
  }
  return value;
}

__device__ void clear(double* target, int size) {
  for (int column = lane(); column < size; column += 32) target[column] = 0;
}

/// Adds `weight(r)` times row r of `rows` to `target`, for r from `begin` to `end`.
template <class Weight>
__device__ void add_rows(double* target, int size, const double* rows, Index stride, int begin,
                         int end, Weight weight) {
  for (int first = begin; first < end; first += 32) {
    const double own = first + lane() < end ? weight(first + lane()) : 0;
    for (int r = first; r < min(end, first + 32); ++r) {
      const double factor = __shfl_sync(whole_warp, own, r - first);
      for (int c = lane(); c < size; c += 32) target[c] += factor * rows[r * stride + c];
    }
  }
}

/// One head of one sequence.
struct Head {
  const AttentionArgs& args;
  double scale;
  Index b, head;

  __device__ Index row(int i) const { return (b * args.heads + head) * args.queries + i; }
  __device__ const double* q(int i) const { return row_in(args.q, b, head, i); }
  __device__ const double* dout(int i) const { return row_in(args.dout, b, head, i); }
  __device__ const double* k(int j) const { return row_in(args.k, b, head / args.group, j); }
  __device__ const double* v(int j) const { return row_in(args.v, b, head / args.group, j); }

  /// A query's largest score, and the inverse of its sum.
  __device__ double2& softmax(int i) const {
    return reinterpret_cast<double2*>(args.softmax)[row(i)];
  }
  __device__ double& delta(int i) const { return reinterpret_cast<double*>(args.recalled)[row(i)]; }

  __device__ double score(int i, int j) const {
    if (args.segments && !in_one_segment(args, b, i, j)) return -INFINITY;
    const Index* s = args.mask_strides;
    const Index at = b * s[0] + head * s[1] + i * s[2] + j * s[3];
    const double bias = !args.mask ? 0
                        : args.mask_dtype == DType::boolean
                            ? gpu::load_bias(args.mask, DType::boolean, at)
                            : static_cast<const double*>(args.mask)[at];
    return bias == -INFINITY ? bias : scale * dot(q(i), k(j), args.size) + bias;
  }

  __device__ double probability(int i, int j, double2 softmax) const {
    return exp(score(i, j) - softmax.x) * softmax.y;
  }

  __device__ double dropout(int i, int j) const {
    return args.dropout.seeded().keeps(row(i) * args.keys + j) ? args.dropout.gain : 0;
  }

  /// The gradient of the unscaled score.
  __device__ double gradient(int i, int j) const {
    return scale * probability(i, j, softmax(i)) *
           (dropout(i, j) * dot(dout(i), v(j), args.value_size) - delta(i));
  }
};

enum class Result { out, dq, dk_and_dv };

template <Result result>
struct Rows {
  AttentionArgs args;
  double scale;

  __host__ __device__ int heads() const {
    return result == Result::dk_and_dv ? args.heads / args.group : args.heads;
  }
  __host__ __device__ int length() const {
    return result == Result::dk_and_dv ? args.keys : args.queries;
  }

  __device__ void operator()(Index thread) const {
    const Index warp = thread / 32;
    const Head h{args, scale, warp / length() / heads(), warp / length() % heads()};
    const int own = static_cast<int>(warp % length());
    const Sight seen = sight_of<result == Result::dk_and_dv>(args, Lengths(args, h.b), own);
    if (result == Result::out) attend(h, own, seen.begin, seen.end);
    if (result == Result::dq) for_query(h, own, seen.begin, seen.end);
    if (result == Result::dk_and_dv) for_key(h.b, h.head, own, seen.begin, seen.end);
  }

  __device__ void attend(const Head& h, int i, int begin, int end) const {
    double most = -INFINITY, sum = 0;
    for (int j = begin + lane(); j < end; j += 32) most = fmax(most, h.score(i, j));
    most = across_warp(most, [](double a, double b) { return fmax(a, b); });
    if (most == -INFINITY) most = 0;
    for (int j = begin + lane(); j < end; j += 32) sum += exp(h.score(i, j) - most);
    sum = across_warp(sum, [](double a, double b) { return a + b; });
    const double2 softmax{most, sum == 0 ? 0 : 1 / sum};
    if (args.softmax && lane() == 0) h.softmax(i) = softmax;
    double* out = row_in(args.out, h.b, h.head, i);
    clear(out, args.value_size);
    add_rows(out, args.value_size, h.v(0), args.v.row_stride, begin, end,
             [&](int j) { return h.probability(i, j, softmax) * h.dropout(i, j); });
  }

  __device__ void for_query(const Head& h, int i, int begin, int end) const {
    if (lane() == 0)
      h.delta(i) = dot(row_in(args.out_in, h.b, h.head, i), h.dout(i), args.value_size);
    __syncwarp();
    double* dq = row_in(args.dq, h.b, h.head, i);
    clear(dq, args.size);
    add_rows(dq, args.size, h.k(0), args.k.row_stride, begin, end,
             [&](int j) { return h.gradient(i, j); });
  }

  __device__ void for_key(Index b, Index kv_head, int j, int begin, int end) const {
    double *dk = row_in(args.dk, b, kv_head, j), *dv = row_in(args.dv, b, kv_head, j);
    clear(dk, args.size);
    clear(dv, args.value_size);
    for (int member = 0; member < args.group; ++member) {
      const Head h{args, scale, b, kv_head * args.group + member};
      add_rows(dk, args.size, h.q(0), args.q.row_stride, begin, end,
               [&](int i) { return h.gradient(i, j); });
      add_rows(dv, args.value_size, h.dout(0), args.dout.row_stride, begin, end,
               [&](int i) { return h.probability(i, j, h.softmax(i)) * h.dropout(i, j); });
    }
  }
};

template <Result result>
void launch(const AttentionArgs& args, double scale, Stream stream) {
  const Rows<result> rows{args, scale};
  gpu::for_each("attention in float64", Index{32} * args.batch * rows.heads() * rows.length(),
                stream, rows);
}

}  // namespace

void launch_forward_float64(const AttentionArgs& args, double scale, Stream stream) {
  launch<Result::out>(args, scale, stream);
}

void launch_backward_float64(const AttentionArgs& args, double scale, Stream stream) {
  launch<Result::dq>(args, scale, stream);
  launch<Result::dk_and_dv>(args, scale, stream);
}

}  // namespace unspool::cuda
