// All that lies between the products of attention: masking, dropout and the softmax.
#pragma once

#include "cuda/attention_sight.cuh"
#include "cuda/divider.h"
#include "cuda/fragment.cuh"
#include "gpu/elements.cuh"

namespace unspool::cuda {

/// A lane's two rows of scores. They are queries, or if `transposed`, keys. `plain` promises that
/// there is no mask or dropout and that the scale is positive, which saves many registers.
template <bool transposed, bool plain = false>
struct ScoreRows {
  /// Rows from `first` on. Those of one position in `fold` neighbouring heads follow each other.
  __device__ ScoreRows(const AttentionArgs& args, const Lengths& lengths, int first_head, int first,
                       Divider fold = 1)
      : args(args), b(lengths.b) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + row_of(2 * half);
      position[half] = row / fold;
      head[half] = first_head + row % fold;
      sight[half] = sight_of<transposed>(args, lengths, position[half]);
    }
    clear_begin_ = max(sight[0].begin, sight[1].begin);
    clear_end_ = only_scales() && !sight[0].scattered && !sight[1].scattered
                     ? min(sight[0].end, sight[1].end)
                     : 0;
  }

  /// Of a query, in the arrays that have a number or two for each.
  __device__ Index index(int half, int query) const {
    return (Index{b} * args.heads + head[half]) * args.queries + query;
  }

  /// Its weights are then zeros, which would not cancel a NaN among the other side's rows.
  __device__ bool is_blind(int half) const { return sight[half].begin >= sight[half].end; }

  /// Adds the mask to the scores of the columns from `first` on, and makes those that take no part
  /// minus infinity. Returns the positive factor that then remains to scale them.
  template <int width>
  __device__ __forceinline__ float finish(Fragment<width>& s, int first) const {
    if (first >= clear_begin_ && first + width <= clear_end_) return args.scale;
    const int own = first + column_of(0, 0);
    if (!only_scales()) apply_mask(s, own);
    // A bit for each of the lane's columns before that one.
    const auto before = [&](int column) {
      const int reach = min(max(column - own, 0), width);
      return static_cast<unsigned>((std::uint64_t{1} << (reach / 8 * 2 + min(reach % 8, 2))) - 1);
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned seen = before(sight[half].end) & ~before(sight[half].begin);
#pragma unroll 1
      for (unsigned left = sight[half].scattered ? seen : 0; left; left &= left - 1) {
        const int i = __ffs(left) - 1;
        seen ^= unsigned{!in_one_segment(args, b, position[half], own + i / 2 * 8 + i % 2)} << i;
      }
#pragma unroll
      for (int i = 0; i < width / 4; ++i) {
        if (!(seen & 1u << i)) s.at[i / 2][2 * half + i % 2] = -INFINITY;
      }
    }
    return only_scales() ? args.scale : 1;
  }

  __device__ bool drops() const { return !plain && args.dropout.active(); }

  /// What dropout keeps of a tile, for `drop`.
  template <int width>
  __device__ __forceinline__ std::uint64_t kept(int first) const {
    const DropoutMask mask = args.dropout.seeded();
    return bits<width>(first + column_of(0, 0), [&](int half, int column) {
      const int query = transposed ? column : position[half],
                key = transposed ? position[half] : column;
      return mask.keeps(index(half, query) * args.keys + key);
    });
  }

  template <int width>
  __device__ __forceinline__ void drop(Fragment<width>& s, std::uint64_t kept) const {
    s.each([&](float& value, int half, int column) { value *= is_set(kept, half, column); });
  }

  const AttentionArgs& args;
  int b, position[2], head[2];
  Sight sight[2];

 private:
  /// Both rows see these columns, with nothing but a factor to apply.
  int clear_begin_, clear_end_;

  __device__ bool only_scales() const { return plain || (!args.mask && args.scale > 0); }

  /// A bit for each of a fragment's values. The loop is left rolled, since it is seldom needed.
  template <int width, class Test>
  __device__ __forceinline__ static std::uint64_t bits(int own, Test test) {
    std::uint64_t found = 0;
#pragma unroll 1
    for (int n = 0; n < width / 8; n += 2) {
      unsigned some = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        some |= unsigned{test(i % 4 / 2, own + 8 * (n + i / 4) + i % 2)} << i;
      found |= std::uint64_t{some} << 4 * n;
    }
    return found;
  }

  __device__ static bool is_set(std::uint64_t bits, int half, int column) {
    return bits >> (column / 8 * 4 + half * 2 + column % 2) & 1;
  }

  /// What lies out of sight is read from the nearest place that exists, so that no load waits for a
  /// test.
  template <int width>
  __device__ __forceinline__ void apply_mask(Fragment<width>& s, int own) const {
    const int last_row = (transposed ? args.keys : args.queries) - 1,
              last_column = (transposed ? args.queries : args.keys) - 1;
    const int row[] = {min(position[0], last_row), min(position[1], last_row)};
    const Index* strides = args.mask_strides;
    const Index start[] = {
        b * strides[0] + head[0] * strides[1] + row[0] * strides[2 + transposed],
        b * strides[0] + head[1] * strides[1] + row[1] * strides[2 + transposed]};
    const auto read = [&](auto* mask, int half, int column) {
      const unsigned nearest = min(column, last_column);
      return (mask + start[half])[nearest * strides[3 - transposed]];
    };
    const bool additive = args.mask && args.mask_dtype != DType::boolean;
    std::uint64_t seen = ~std::uint64_t{0};
    if (args.mask && !additive) {
      seen = bits<width>(own, [&](int half, int column) {
        return read(static_cast<const char*>(args.mask), half, column) != 0;
      });
    }
    // This array lies in memory, so that its loop can stay rolled too.
    float biases[width / 8][4];
    const auto gather = [&](auto decode) {
#pragma unroll 2
      for (int n = 0; n < width / 8; ++n) {
#pragma unroll
        for (int i = 0; i < 4; ++i) biases[n][i] = decode(i / 2, own + 8 * n + i % 2);
      }
    };
    if (additive && args.mask_dtype == DType::float32) {
      gather([&](int half, int column) {
        return read(static_cast<const float*>(args.mask), half, column);
      });
    } else if (additive) {
      gather([&](int half, int column) {
        const std::uint16_t bits = read(static_cast<const std::uint16_t*>(args.mask), half, column);
        const float one = Elements<Arithmetic::float16>::decode(bits),
                    other = Elements<Arithmetic::bfloat16>::decode(bits);
        return args.mask_dtype == DType::float16 ? one : other;
      });
    }
    s.each([&](float& score, int half, int column) {
      const float bias = additive ? biases[column / 8][half * 2 + column % 2] : 0;
      score = is_set(seen, half, column) && bias != -INFINITY ? fmaf(score, args.scale, bias)
                                                              : -INFINITY;
    });
  }
};

/// The softmax of a lane's two rows, over the keys so far.
class RunningSoftmax {
 public:
  /// Turns scores, which are still to be multiplied by `factor`, into weights.
  template <int width>
  __device__ __forceinline__ void absorb(Fragment<width>& s, float factor) {
    float most[] = {-INFINITY, -INFINITY}, shifts[2];
    s.each([&](float score, int half, int) { most[half] = fmaxf(most[half], score); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = max_[half];
      most[half] = across_row(most[half], [](float a, float b) { return fmaxf(a, b); });
      max_[half] = fmaxf(before, __fmul_rn(most[half], factor));
      shifts[half] = shift(half);
      sum_[half] *= shrink_[half] = power_of_two((before - shifts[half]) * log2_e);
    }
    // One multiply-add does all below. But it rounds the shift, which must then be small.
    if (fmaxf(fabsf(shifts[0]), fabsf(shifts[1])) > 24) {
      s.each([&](float& score, int half, int) { score = __fmul_rn(score, factor) - shifts[half]; });
      factor = 1, shifts[0] = shifts[1] = 0;
    }
    s.each([&](float& score, int half, int) {
      sum_[half] += score = power_of_two(fmaf(score, factor * log2_e, -shifts[half] * log2_e));
    });
  }

  /// Brings what was summed before the last scores to their scale.
  template <int width>
  __device__ __forceinline__ void rescale(Fragment<width>& out) const {
    out.each([&](float& value, int half, int) { value *= shrink_[half]; });
  }

  /// For all four lanes of the row at once.
  __device__ Softmax result(int half) const {
    const float total = row_sum(sum_[half]);
    return {shift(half), total == 0 ? 0.f : __fdividef(1, total)};
  }

 private:
  /// Finite even while the row has seen no key, so that no infinity is subtracted from another.
  __device__ float shift(int half) const { return max_[half] == -INFINITY ? 0.f : max_[half]; }

  /// A sum is this lane's part only.
  float max_[2] = {-INFINITY, -INFINITY}, sum_[2] = {}, shrink_[2];
};

__device__ inline Recalled recall(Softmax softmax, float delta) {
  return {softmax.max, __log2f(softmax.inverse_sum), delta};
}

/// Turns scores into probabilities. `query(half, column)` gives the `Recalled` of each.
template <class Rows, int width, class Query>
__device__ __forceinline__ void recall_probabilities(const Rows& rows, Fragment<width>& s,
                                                     int first, Query query) {
  const float factor = rows.finish(s, first);
  s.each([&](float& score, int half, int column) {
    const Recalled& own = query(half, column);
    score = power_of_two(fmaf(fmaf(score, factor, -own.max), log2_e, own.log_inverse_sum));
  });
}

/// Turns dO V' into dS, and the probabilities into those that met V.
template <class Rows, int width, class Query>
__device__ __forceinline__ void differentiate(const Rows& rows, Fragment<width>& p,
                                              Fragment<width>& ds, int first, Query query) {
  const bool drops = rows.drops();
  const std::uint64_t kept = drops ? rows.template kept<width>(first) : 0;
  if (drops) rows.drop(ds, kept);
  ds.each([&](float& d, int half, int column) {
    d = p.at[column / 8][half * 2 + column % 2] *
        fmaf(d, rows.args.gain, -query(half, column).delta);
  });
  if (drops) rows.drop(p, kept);
}

}  // namespace unspool::cuda
