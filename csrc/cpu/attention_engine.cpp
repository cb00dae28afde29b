// Attention on the CPU. A thread packs a block of keys, and takes tiles of queries past it while
// it is in the cache, so scratch memory does not grow with the length. The tape holds each query's
// softmax.
#include <limits>
#include <numeric>

#include "base/dropout.h"
#include "base/numbers.h"
#include "cpu/engine.h"
#include "cpu/product.h"
#include "engine/trace.h"

namespace unspool::cpu {
namespace {

// A tile's queries are the depth of two backward products, so there it has more of them.
constexpr Index most_keys = block_size, most_queries = 512, forward_rows = 32, backward_rows = 96;

/// Some queries of one head, and some keys.
struct Tile {
  Index b, head;
  Range queries, keys;
};

template <class T>
class AttentionPass {
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

 public:
  AttentionPass(const AttentionProblem& p, const AttentionOperands& data, void* tape,
                Workspace& workspace)
      : p_(p), data_(data), workspace_(workspace), softmax_(static_cast<Softmax<T>*>(tape)) {}

  /// A task is a strip of queries. The last ones go first, since they see most under a causal mask.
  void forward(const Tensor& out) const {
    const Index heads = p_.batch * p_.heads, strips = strips_of(heads);
    share(heads * strips, 2 * panels_size_ + forward_rows * stride_, [&](Index task, T* scratch) {
      const Index head = task / strips;
      const Range queries = part_of(p_.queries, strips, strips - 1 - task % strips, 8);
      attend({head / p_.heads, head % p_.heads, queries, {}}, out, scratch);
    });
  }

  /// A task is a head of keys with its whole group of queries, so no two add to the same gradient.
  void backward(const Attention::Backward& data) const {
    const Index scratch_size = 3 * panels_size_ + 2 * backward_rows * stride_;
    share(p_.batch * p_.kv_heads, scratch_size, [&](Index task, T* scratch) {
      const Index b = task / p_.kv_heads, first_head = task % p_.kv_heads * p_.group();
      const AttentionGradients& g = data.gradients;
      clear(rows(g.k, b, task % p_.kv_heads, 0), p_.keys, p_.size);
      clear(rows(g.v, b, task % p_.kv_heads, 0), p_.keys, p_.value_size);
      for (Index head = first_head; head < first_head + p_.group(); ++head) {
        clear(rows(g.q, b, head, 0), p_.queries, p_.size);
        each_block({b, head, {0, p_.queries}, {}},
                   [&](const Tile& block) { differentiate(block, data, scratch); });
      }
    });
  }

 private:
  /// Each strip packs the keys anew. So where all cost the same, there are just enough to give the
  /// threads equal shares. Otherwise a thread has about three, to even out.
  Index strips_of(Index heads) const {
    const Index threads = team_.size(), fewest = ceil_div(p_.queries, most_queries);
    const Index equal = round_up(fewest, threads / std::gcd(heads, threads));
    const Index spare = threads > 1 ? ceil_div(3 * threads, heads) : 1;
    const bool alike = !p_.ragged() && !p_.bounded_left() && !p_.bounded_right();
    return std::clamp(alike ? std::min(equal, spare) : spare, fewest, ceil_div(p_.queries, 64));
  }

  /// Calls `run(task, scratch)` for each task. A thread begins with its own share, whose data its
  /// cache may still hold from the last operator. Tasks differ in cost, so it then helps the
  /// others.
  template <class Run>
  void share(Index tasks, Index scratch_size, Run run) const {
    const double work = static_cast<double>(p_.batch * p_.heads * (p_.queries + few_rows)) *
                        static_cast<double>(p_.keys * (p_.size + p_.value_size));
    const Index workers = std::min(tasks, team_.worth(work));
    const Matrix<T> scratch{take_aligned<T>(workspace_, workers * scratch_size), scratch_size};
    struct alignas(128) Taken {
      std::atomic<Index> count{0};
    };
    std::vector<Taken> taken(workers);
    team_.run(workers, [&](Thread thread) {
      for (Index turn = 0; turn < workers; ++turn) {
        const Index owner = (thread.index + turn) % workers;
        const Range own = part_of(tasks, workers, owner);
        std::atomic<Index>& count = taken[owner].count;
        while (count < own.size()) {
          if (const Index i = count++; i < own.size()) run(own.begin + i, scratch(thread.index));
        }
      }
    });
  }

  /// Calls `visit(block)` for each block of the keys that a strip sees, with the queries that see
  /// it.
  template <class Visit>
  void each_block(const Tile& strip, Visit visit) const {
    const Index end = std::min(strip.queries.end, p_.queries_of(strip.b));
    const Index first = std::max<Index>(0, strip.queries.begin - p_.left);
    const Index keys = std::min(p_.keys_of(strip.b), end + p_.right) - first;
    for (Index i = 0, blocks = ceil_div(keys, most_keys); i < blocks && strip.queries.begin < end;
         ++i) {
      const Range part = part_of(keys, blocks, i, 16), own{first + part.begin, first + part.end};
      const Range queries{std::max(strip.queries.begin, own.begin - p_.right),
                          std::min(end, own.end + p_.left)};
      const Tile block{strip.b, strip.head, queries, own};
      if (may_meet(block)) visit(block);
    }
  }

  /// Calls `visit(tile)` for up to `most` queries at a time, without the keys to their right.
  template <class Visit>
  void each_tile(const Tile& block, Index most, Visit visit) const {
    const Index count = block.queries.size(), first = block.queries.begin;
    for (Index i = 0, tiles = ceil_div(count, most); i < tiles; ++i) {
      const Range part = part_of(count, tiles, i, 8), own{first + part.begin, first + part.end};
      const Tile tile{block.b,
                      block.head,
                      own,
                      {block.keys.begin, std::min(block.keys.end, own.end + p_.right)}};
      if (may_meet(tile)) visit(tile);
    }
  }

  /// False if the range of its queries' segments lies apart from that of its keys'.
  bool may_meet(const Tile& s) const {
    if (!p_.segmented || s.queries.size() <= 0 || s.keys.size() <= 0) return true;
    const Index* ids = &segments_[s.b * p_.keys];
    const auto q = std::minmax_element(ids + s.queries.begin, ids + s.queries.end);
    const auto k = std::minmax_element(ids + s.keys.begin, ids + s.keys.end);
    return *q.first <= *k.second && *k.first <= *q.second;
  }

  std::vector<Index> read_segments() const {
    std::vector<Index> ids(p_.segmented ? p_.batch * p_.keys : 0);
    const Numbers given = Numbers::of(data_.segments);
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = given.integer(i / p_.keys, i % p_.keys);
    return ids;
  }

  static void clear(Matrix<T> m, Index count, Index width) {
    for (Index r = 0; r < count; ++r) std::fill_n(m(r), width, T{0});
  }

  static Target<T> target(Matrix<T> m, bool add = false, double factor = 1) {
    return {m.data, m.stride, add, static_cast<T>(factor)};
  }

  template <class Void>
  static auto rows(const View<Void>& t, Index b, Index head, Index first) {
    using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
    Element* data = static_cast<Element*>(t.data) + b * t.strides[0] + head * t.strides[1];
    return Matrix<Element>{data, t.strides[2]}.from(first, 0);
  }
  template <class Void>
  auto by_queries(const View<Void>& t, const Tile& s) const {
    return rows(t, s.b, s.head, s.queries.begin);
  }
  template <class Void>
  auto by_keys(const View<Void>& t, const Tile& s) const {
    return rows(t, s.b, s.head / p_.group(), s.keys.begin);
  }

  Index row_number(const Tile& s, Index r) const {
    return (s.b * p_.heads + s.head) * p_.queries + s.queries.begin + r;
  }

  /// A block's keys or values as a factor, packed into `memory` if enough queries will meet it.
  template <bool transposed>
  Factor<T, transposed> factor(const ConstTensor& t, const Tile& block, T* memory) const {
    const Index keys = block.keys.size(), size = t.shape[3];
    Factor<T, transposed> result(by_keys(t, block), transposed ? size : keys,
                                 transposed ? keys : size);
    if (block.queries.size() > (transposed ? few_rows : forward_rows)) result.pack(memory);
    return result;
  }

  /// Scaled and masked.
  void score(const Tile& s, Factor<T, true>& k, Matrix<T> result) const {
    const RowTable<T> q(by_queries(data_.q, s), 0, s.queries.size());
    k.multiply(target(result, false, p_.scale), q.columns(0, p_.size), s.keys.size());
    for (Index r = 0; r < s.queries.size(); ++r) {
      const Index query = s.queries.begin + r;
      const auto column = [&](Index key) {
        return result(r) + std::clamp(key, s.keys.begin, s.keys.end) - s.keys.begin;
      };
      if (data_.mask) add_mask(s, query, result(r));
      for (Index c = 0; p_.segmented && c < s.keys.size(); ++c) {
        const Index* ids = &segments_[s.b * p_.keys];
        if (ids[s.keys.begin + c] != ids[query]) result(r)[c] = hidden;
      }
      std::fill(column(s.keys.begin), column(query - p_.left), hidden);
      std::fill(column(query + p_.right + 1), column(s.keys.end), hidden);
    }
  }

  void add_mask(const Tile& s, Index query, T* row) const {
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

  void drop(const Tile& s, Index r, T* row) const {
    if (!dropout_.active()) return;
    const Index first = row_number(s, r) * p_.keys + s.keys.begin;
    for (Index c = 0; c < s.keys.size(); ++c) {
      row[c] *= static_cast<T>(dropout_.keeps(first + c) * dropout_.gain);
    }
  }

  void attend(const Tile& strip, const Tensor& out, T* scratch) const {
    const Matrix<T> weights{scratch + 2 * panels_size_, stride_}, sums = by_queries(out, strip);
    const auto rescale = [&](Index r, T by) {
      for (Index i = 0, size = p_.value_size; i < size; ++i) sums(r)[i] *= by;
    };
    Softmax<T> softmax[most_queries];
    std::fill_n(softmax, strip.queries.size(), Softmax<T>{hidden, 0});
    clear(sums, strip.queries.size(), p_.value_size);
    each_block(strip, [&](const Tile& block) {
      auto k = factor<true>(data_.k, block, scratch);
      auto v = factor<false>(data_.v, block, scratch + panels_size_);
      each_tile(block, forward_rows, [&](const Tile& s) {
        score(s, k, weights);
        const Index first = s.queries.begin - strip.queries.begin;
        for (Index r = 0; r < s.queries.size(); ++r) {
          const bool begun = softmax[first + r].sum != 0;
          const T shrink = kernels_.soften(weights(r), s.keys.size(), softmax[first + r]);
          if (begun && shrink != 1) rescale(first + r, shrink);
          drop(s, r, weights(r));
        }
        v.multiply(target(sums.from(first, 0), true),
                   RowTable<T>(weights, 0, s.queries.size()).columns(0, s.keys.size()));
      });
    });
    for (Index r = 0; r < strip.queries.size(); ++r) {
      const Softmax<T> own =
          softmax[r].sum == 0 ? Softmax<T>{} : Softmax<T>{softmax[r].max, 1 / softmax[r].sum};
      rescale(r, own.sum);
      if (softmax_) softmax_[row_number(strip, r)] = own;
    }
  }

  void differentiate(const Tile& block, const Attention::Backward& data, T* scratch) const {
    const AttentionGradients& g = data.gradients;
    auto k = factor<true>(data_.k, block, scratch);
    auto v = factor<true>(data_.v, block, scratch + panels_size_);
    auto upright_k = factor<false>(data_.k, block, scratch + 2 * panels_size_);
    const Matrix<T> weights{scratch + 3 * panels_size_, stride_},
        ds = weights.from(backward_rows, 0);
    each_tile(block, backward_rows, [&](const Tile& s) {
      const Index queries = s.queries.size(), keys = s.keys.size();
      const auto out = by_queries(data.out, s), dout = by_queries(data.incoming, s);
      score(s, k, weights);
      v.multiply(target(ds), RowTable<T>(dout, 0, queries).columns(0, p_.value_size), keys);
      for (Index r = 0; r < queries; ++r) {
        drop(s, r, ds(r));
        kernels_.unsoften(weights(r), ds(r), keys, softmax_[row_number(s, r)], out(r), dout(r),
                          p_.value_size);
        drop(s, r, weights(r));
      }
      const auto add_by_keys = [&](Target<T> to, Matrix<T> left, Matrix<const T> right,
                                   Index width) {
        const RowTable<T> columns(Matrix<T>{left.data, 1}, 0, keys);
        Factor<T, false>(right, queries, width)
            .multiply(to, {columns.rows, keys, 0, queries, left.stride});
      };
      add_by_keys(target(by_keys(g.v, s), true), weights, dout, p_.value_size);
      add_by_keys(target(by_keys(g.k, s), true, p_.scale), ds, by_queries(data_.q, s), p_.size);
      upright_k.multiply(target(by_queries(g.q, s), true, p_.scale),
                         RowTable<T>(ds, 0, queries).columns(0, keys));
    });
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const AttentionProblem& p_;
  const AttentionOperands& data_;
  Workspace& workspace_;
  Softmax<T>* softmax_;
  const DropoutMask dropout_{p_.dropout};
  const std::vector<Index> segments_ = read_segments();
  const Team team_{workspace_.threads()};
  /// Of a tile's scores, and the room for a block's panels.
  const Index stride_ = padded<T>(std::min(p_.keys, most_keys));
  const Index panels_size_ = stride_ * padded<T>(std::max(p_.size, p_.value_size));
};

class CpuAttention final : public AttentionEngine {
 public:
  std::string_view name() const override { return "cpu"; }
  Device::Kind device() const override { return Device::Kind::cpu; }
  Refusal refusal(const AttentionProblem& p, int) const override { return refuse_dtype(p.dtype); }

  std::shared_ptr<void> forward(const AttentionProblem& p, int, const Attention::Forward& data,
                                Workspace& workspace) const override {
    const Span span("attention_forward", name(), "", p, {});
    const Index rows = p.training ? p.batch * p.heads * p.queries : 0;
    const auto tape = workspace.tape(softmax_tape(p.dtype).of(rows));
    with_real(p.dtype, [&](auto real) {
      AttentionPass<decltype(real)>(p, data, tape.get(), workspace).forward(data.out);
    });
    return tape;
  }

  void backward(const AttentionProblem& p, int, const Attention::Backward& data, void* tape,
                Workspace& workspace) const override {
    const Span span("attention_backward", name(), "", p, {});
    with_real(p.dtype, [&](auto real) {
      AttentionPass<decltype(real)>(p, data, tape, workspace).backward(data);
    });
  }
};

}  // namespace

const AttentionEngine& attention_engine() {
  static const CpuAttention engine;
  return engine;
}

}  // namespace unspool::cpu
