// Attention on the CPU. A thread takes a strip of queries with all the keys that they can see, so
// its scratch memory is linear in the length. The tape holds each query's softmax.
#include <limits>

#include "base/dropout.h"
#include "cpu/blas.h"
#include "cpu/engine.h"
#include "cpu/kernels.h"
#include "cpu/team.h"
#include "engine/trace.h"

namespace unspool::cpu {
namespace {

constexpr Index strip_rows = 64;

/// A pair rather than one logarithm, which would round the sum away where a mask adds a huge
/// constant to the whole row.
template <class T>
struct Softmax {
  T max, inverse_sum;
};

/// Some queries of one head, and the keys that any of them sees.
struct Strip {
  Index b, head;
  Range queries, keys;
};

template <class T>
class Pass {
  using Mode = typename Product<T>::Mode;
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

 public:
  Pass(const AttentionProblem& p, const AttentionOperands& data, void* tape, Workspace& workspace)
      : p_(p),
        data_(data),
        workspace_(workspace),
        softmax_(static_cast<Softmax<T>*>(tape)),
        dropout_(p.dropout),
        strip_size_(std::min(strip_rows, p.queries) *
                    std::min(p.keys, strip_rows + p.left + p.right)) {}

  void forward(const Tensor& out) const {
    if (p_.ragged() || p_.bounded_left()) assign(out, {}, {});
    const Index strips = ceil_div(p_.queries, strip_rows), tasks = p_.batch * p_.heads * strips;
    const int threads = threads_for_tasks(tasks);
    T* scratch = workspace_.take<T>(threads * strip_size_);
    share_tasks(tasks, threads, [&](Index task, int thread) {
      const Index head = task / strips;
      const Strip s = strip(head / p_.heads, head % p_.heads, task % strips * strip_rows);
      if (s.queries.size() <= 0 || s.keys.size() <= 0) return;
      const Matrix<T> weights = scores(s, scratch + thread * strip_size_);
      for (Index r = 0; r < s.queries.size(); ++r) {
        normalise(s, r, weights.row(r));
        drop(s, r, weights.row(r));
      }
      Product<T>{s.queries.size(), p_.value_size, s.keys.size(), weights, by_keys(data_.v, s)}.into(
          by_queries(out, s), Mode::overwrite);
    });
  }

  /// A task is a head of keys with its whole group of queries, so no two add to the same gradient.
  void backward(const Attention::Backward& data) const {
    const AttentionGradients& g = data.gradients;
    for (const Tensor& t : {g.q, g.k, g.v}) assign(t, {}, {});
    const Index tasks = p_.batch * p_.kv_heads;
    const int threads = threads_for_tasks(tasks);
    T* scratch = workspace_.take<T>(2 * threads * strip_size_);
    share_tasks(tasks, threads, [&](Index task, int thread) {
      const Index b = task / p_.kv_heads, first_head = task % p_.kv_heads * p_.group();
      for (Index head = first_head; head < first_head + p_.group(); ++head) {
        for (Index query = 0; query < p_.queries_of(b); query += strip_rows) {
          const Strip s = strip(b, head, query);
          if (s.keys.size() > 0) differentiate(s, data, scratch + 2 * thread * strip_size_);
        }
      }
    });
  }

 private:
  int threads_for_tasks(Index tasks) const {
    const double work = static_cast<double>(p_.batch * p_.heads * p_.queries * p_.keys) *
                        static_cast<double>(p_.size);
    return static_cast<int>(std::min<Index>(tasks, threads_for(work)));
  }

  Strip strip(Index b, Index head, Index query) const {
    const Index end = std::min(query + strip_rows, p_.queries_of(b));
    return {b,
            head,
            {query, end},
            {std::max<Index>(0, query - p_.left), std::min(p_.keys_of(b), end + p_.right)}};
  }

  template <class Void>
  static auto rows(const View<Void>& t, Index b, Index head, Index first) {
    using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
    Element* data = static_cast<Element*>(t.data) + b * t.strides[0] + head * t.strides[1];
    return Matrix<Element>{data, t.strides[2]}.from(first, 0);
  }
  template <class Void>
  auto by_queries(const View<Void>& t, const Strip& s) const {
    return rows(t, s.b, s.head, s.queries.begin);
  }
  template <class Void>
  auto by_keys(const View<Void>& t, const Strip& s) const {
    return rows(t, s.b, s.head / p_.group(), s.keys.begin);
  }

  Index row_number(const Strip& s, Index r) const {
    return (s.b * p_.heads + s.head) * p_.queries + s.queries.begin + r;
  }

  /// Scaled and masked.
  Matrix<T> scores(const Strip& s, T* memory) const {
    const Matrix<T> result{memory, s.keys.size()};
    Product<T>{s.queries.size(),       s.keys.size(),           p_.size,
               by_queries(data_.q, s), by_keys(data_.k, s).t(), static_cast<T>(p_.scale)}
        .into(result, Mode::overwrite);
    for (Index r = 0; r < s.queries.size(); ++r) {
      const Index query = s.queries.begin + r;
      const auto column = [&](Index key) {
        return result.row(r) + std::clamp(key, s.keys.begin, s.keys.end) - s.keys.begin;
      };
      if (data_.mask) add_mask(s, query, result.row(r));
      std::fill(column(s.keys.begin), column(query - p_.left), hidden);
      std::fill(column(query + p_.right + 1), column(s.keys.end), hidden);
    }
    return result;
  }

  void add_mask(const Strip& s, Index query, T* row) const {
    const Dims& strides = data_.mask.strides;
    const Index first = s.b * strides[0] + s.head * strides[1] + query * strides[2];
    for (Index c = 0; c < s.keys.size(); ++c) {
      const Index at = first + (s.keys.begin + c) * strides[3];
      const T bias = data_.mask.dtype != DType::boolean ? static_cast<const T*>(data_.mask.data)[at]
                     : static_cast<const char*>(data_.mask.data)[at] ? 0
                                                                     : hidden;
      row[c] = bias == hidden ? hidden : row[c] + bias;
    }
  }

  void normalise(const Strip& s, Index r, T* row) const {
    const T most = kernels_.maximum(row, s.keys.size()), shift = most == hidden ? 0 : most;
    const T sum = kernels_.exponentiate(row, s.keys.size(), shift, 1);
    const T inverse = sum == 0 ? 0 : 1 / sum;
    for (Index c = 0; c < s.keys.size(); ++c) row[c] *= inverse;
    if (softmax_) softmax_[row_number(s, r)] = {shift, inverse};
  }

  void drop(const Strip& s, Index r, T* row) const {
    if (!dropout_.active()) return;
    const Index first = row_number(s, r) * p_.keys + s.keys.begin;
    for (Index c = 0; c < s.keys.size(); ++c) {
      row[c] *= static_cast<T>(dropout_.keeps(first + c) * dropout_.gain);
    }
  }

  void differentiate(const Strip& s, const Attention::Backward& data, T* memory) const {
    const Index queries = s.queries.size(), keys = s.keys.size();
    const auto out = by_queries(data.out, s), dout = by_queries(data.incoming, s);
    const Matrix<T> weights = scores(s, memory), ds{memory + strip_size_, keys};
    Product<T>{queries, keys, p_.value_size, dout, by_keys(data_.v, s).t()}.into(ds,
                                                                                 Mode::overwrite);
    for (Index r = 0; r < queries; ++r) {
      const Softmax<T> softmax = softmax_[row_number(s, r)];
      kernels_.exponentiate(weights.row(r), keys, softmax.max, softmax.inverse_sum);
      T delta = 0;
      for (Index i = 0; i < p_.value_size; ++i) delta += out.row(r)[i] * dout.row(r)[i];
      drop(s, r, ds.row(r));
      for (Index c = 0; c < keys; ++c) ds.row(r)[c] = weights.row(r)[c] * (ds.row(r)[c] - delta);
      drop(s, r, weights.row(r));
    }
    const AttentionGradients& g = data.gradients;
    const auto scale = static_cast<T>(p_.scale);
    Product<T>{keys, p_.value_size, queries, weights.t(), dout}.into(by_keys(g.v, s), Mode::add);
    Product<T>{keys, p_.size, queries, ds.t(), by_queries(data_.q, s), scale}.into(by_keys(g.k, s),
                                                                                   Mode::add);
    Product<T>{queries, p_.size, keys, ds, by_keys(data_.k, s), scale}.into(by_queries(g.q, s),
                                                                            Mode::overwrite);
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const AttentionProblem& p_;
  const AttentionOperands& data_;
  Workspace& workspace_;
  Softmax<T>* softmax_;
  DropoutMask dropout_;
  Index strip_size_;
};

Refusal refuse_strides(std::initializer_list<ConstTensor> tensors) {
  for (const ConstTensor& t : tensors) {
    if (t.strides[2] > std::numeric_limits<int>::max()) return "BLAS takes row strides below 2^31";
  }
  return {};
}

class CpuAttention final : public AttentionEngine {
 public:
  std::string_view name() const override { return "cpu"; }
  Device::Kind device() const override { return Device::Kind::cpu; }
  Refusal refusal(const AttentionProblem& p, int) const override { return refuse_dtype(p.dtype); }

  std::shared_ptr<void> forward(const AttentionProblem& p, int, const Attention::Forward& data,
                                Workspace& workspace) const override {
    if (const Refusal refusal = refuse_strides({data.q, data.k, data.v, data.out})) {
      throw Unsupported(*refusal);
    }
    const Span span("attention_forward", name(), "", p, {});
    const Index rows = p.training ? p.batch * p.heads * p.queries : 0;
    const auto tape = workspace.tape(softmax_tape(p.dtype).of(rows));
    with_real(p.dtype, [&](auto real) {
      Pass<decltype(real)>(p, data, tape.get(), workspace).forward(data.out);
    });
    return tape;
  }

  void backward(const AttentionProblem& p, int, const Attention::Backward& data, void* tape,
                Workspace& workspace) const override {
    const AttentionGradients& g = data.gradients;
    if (const Refusal refusal = refuse_strides({data.incoming, g.q, g.k, g.v})) {
      throw Unsupported(*refusal);
    }
    const Span span("attention_backward", name(), "", p, {});
    with_real(p.dtype,
              [&](auto real) { Pass<decltype(real)>(p, data, tape, workspace).backward(data); });
  }
};

}  // namespace

const AttentionEngine& attention_engine() {
  static const CpuAttention engine;
  return engine;
}

}  // namespace unspool::cpu
