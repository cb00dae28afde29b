// Compiled once for each instruction set, as the table that UNSPOOL_KERNELS names. It must use no
// inline function of external linkage, of which the linker might keep this copy for all callers.
#include "cpu/kernels.h"

#include "cpu/cell_loops.h"

namespace unspool::cpu {
namespace {

template <class T>
struct Loops : Simd<T> {
  using S = Simd<T>;
  using S::all, S::lanes, S::load, S::store;
  using Vector = typename S::Vector;

  /// A tile of the result is summed in three quarters of the registers.
  static constexpr int tile_vectors = 3, tile_rows = vector_registers * 3 / 4 / tile_vectors;
  static constexpr int dot_columns = lanes < 4 ? lanes : 4, dot_rows = vector_registers / 8 + 1;
  static_assert(tile_vectors * vector_bytes <= widest_panel_bytes);

  /// Calls `run` with `value`, from 1 to `most`, as a constant.
  template <int most, class Run>
  static void with_constant(Index value, Run run) {
    if constexpr (most > 1) {
      if (value < most) return with_constant<most - 1>(value, run);
    }
    run(std::integral_constant<int, most>{});
  }

  /// Calls `run(out, a, rows)` for even parts of the rows: a last part of one or two would leave
  /// the FMA units waiting on each other.
  template <int most, class Run>
  static void in_tiles(Target<T> out, Block<T> a, Run run) {
    const Index parts = (a.count + most - 1) / most;
    const Index least = parts > 1 ? a.count / parts : a.count;
    for (Index left = parts; left > 0; --left) {
      const Index rows = least + (a.count > left * least);
      with_constant<most>(rows, [&](auto constant) { run(out, a, constant); });
      out.data += rows * out.stride;
      a.rows += rows;
      a.count -= rows;
    }
  }

  template <int rows, int vectors>
  [[gnu::noinline]] static void multiply_tile(const Target<T>& out, const Block<T>& a,
                                              const T* panel, Index columns,
                                              [[maybe_unused]] const char* next,
                                              [[maybe_unused]] Index pace) {
    // A small tile sums odd and even terms apart, to have more FMAs in flight.
    constexpr int chains = rows * vectors <= 4 ? 2 : 1;
    const Index step = a.step;
    const T *from[rows], *const end = panel + a.size * vectors * lanes;
    Vector sums[chains][rows][vectors];
    UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) {
      from[r] = a.rows[r];
      UNSPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
        sums[0][r][v] = Vector{};
        sums[chains - 1][r][v] = Vector{};
      }
    }
    _Pragma("GCC unroll 1") for (int r = 0; r < rows; ++r) {
      UNSPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
        __builtin_prefetch(out.data + r * out.stride + v * lanes, 1, 2);
      }
    }
    Index k = a.first;
    const auto add = [&](int chain) __attribute__((always_inline)) {
      Vector b[vectors];
      UNSPOOL_UNROLL for (int v = 0; v < vectors; ++v) b[v] = load(panel + v * lanes);
      UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) {
        UNSPOOL_UNROLL for (int v = 0; v < vectors; ++v) sums[chain][r][v] += from[r][k] * b[v];
      }
      // So few rows wait for their own panel, and the processor fetches that ahead unasked.
      if constexpr (rows > 2) __builtin_prefetch(next += pace, 0, 2);
      panel += vectors * lanes, k += step;
    };
    if (chains > 1 && a.size % 2) add(0);
    while (panel < end) {
      add(0);
      if constexpr (chains > 1) add(1);
    }
    Vector tile[rows * vectors];
    UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) {
      UNSPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
        tile[r * vectors + v] = chains > 1 ? sums[0][r][v] + sums[chains - 1][r][v] : sums[0][r][v];
      }
    }
    put<vectors>(out, tile, rows, columns);
  }

  /// Unrolled into every size of tile, this would take most of the time to compile them.
  template <int vectors>
  [[gnu::noinline]] static void put(const Target<T>& target, const Vector* tile, Index rows,
                                    Index columns) {
    for (Target<T> out = target; rows > 0; --rows, out.data += out.stride) {
      UNSPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
        T* to = out.data + v * lanes;
        const Index count = v + 1 < vectors ? lanes : columns - v * lanes;
        const Vector product = out.factor * *tile++;
        store(to, out.add ? load(to, count) + product : product, count);
      }
    }
  }

  static void multiply(Target<T> out, Block<T> a, const T* panel, Index columns, const T* next,
                       Index next_width) {
    with_constant<tile_vectors>((columns + lanes - 1) / lanes, [&](auto vectors) {
      // Each tile fetches its part.
      const Index pace = static_cast<unsigned>(next_width * sizeof(T)) /
                         static_cast<unsigned>((a.count + tile_rows - 1) / tile_rows);
      auto* ahead = reinterpret_cast<const char*>(next);
      in_tiles<tile_rows>(out, a, [&](const Target<T>& to, const Block<T>& from, auto rows) {
        multiply_tile<rows, vectors>(to, from, panel, columns, ahead, pace);
        ahead += pace * a.size;
      });
    });
  }

  template <int rows>
  [[gnu::noinline]] static void dot_tile(Target<T> out, const Block<T>& a, const T* b, Index stride,
                                         Index count) {
    const T* left[rows];
    UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) left[r] = a.rows[r] + a.first;
    const Index depth = a.size;
    for (; count > 0; count -= lanes, b += lanes * stride, out.data += lanes) {
      Vector totals[rows][lanes];
      for (Index first = 0; first < lanes; first += dot_columns) {
        const T* right[dot_columns];
        UNSPOOL_UNROLL for (int c = 0; c < dot_columns; ++c) {
          right[c] = b + (first + c < count ? first + c : 0) * stride;
        }
        Vector sums[rows * dot_columns];
        UNSPOOL_UNROLL for (int i = 0; i < rows * dot_columns; ++i) sums[i] = Vector{};
        // The next rows are fetched in the order of their addresses, as memory serves them best.
        const T* next = right[0] + dot_columns * stride;
        each_vector(depth, [&](Index k, Index n) __attribute__((always_inline)) {
          Vector x[rows];
          UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) x[r] = load(left[r] + k, n);
          UNSPOOL_UNROLL for (int c = 0; c < dot_columns; ++c) {
            const Vector w = load(right[c] + k, n);
            UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) sums[r * dot_columns + c] += x[r] * w;
            __builtin_prefetch(next);
            next += lanes;
          }
        });
        UNSPOOL_UNROLL for (int r = 0; r < rows; ++r) {
          UNSPOOL_UNROLL for (int c = 0; c < dot_columns; ++c) {
            totals[r][first + c] = sums[r * dot_columns + c];
          }
        }
      }
      Vector folded[rows];
      _Pragma("GCC unroll 1") for (int r = 0; r < rows; ++r) folded[r] = fold(totals[r]);
      put<1>(out, folded, rows, count);
    }
  }

  [[gnu::always_inline]] static Vector fold(const Vector* vectors) {
    Vector v[lanes];
    UNSPOOL_UNROLL for (int i = 0; i < lanes; ++i) v[i] = vectors[i];
    S::template transpose<true>(v);
    return v[0];
  }

  static void dot(const Target<T>& out, const Block<T>& a, const T* b, Index stride, Index count) {
    in_tiles<dot_rows>(out, a, [&](const Target<T>& to, const Block<T>& from, auto rows) {
      dot_tile<rows>(to, from, b, stride, count);
    });
  }

  /// Calls `run(first, count)` for each vector's worth, in a loop that has no masks, and the rest.
  template <class Run>
  [[gnu::always_inline]] static void each_vector(Index size, Run run) {
    Index i = 0;
    for (; i + lanes <= size; i += lanes) run(i, lanes);
    if (i < size) run(i, size - i);
  }

  static void copy(T* to, Index stride, Block<T> from) {
    for (Index r = 0; r < from.count; ++r, to += stride) {
      const T* row = from.rows[r] + from.first;
      for (Index i = 0; i < from.size; i += lanes) {
        store(to + i, load(row + i, from.size - i));
        __builtin_prefetch(row + from.size + i, 0, 2);
      }
    }
  }

  static void transpose(T* to, Index stride, Block<T> from) {
    for (Index first = 0; first < from.count; first += lanes, to += lanes) {
      const T* rows[lanes];
      for (Index r = 0; r < lanes; ++r) {
        rows[r] = from.rows[first + r < from.count ? first + r : first] + from.first;
      }
      each_vector(from.size, [&](Index k, Index n) __attribute__((always_inline)) {
        Vector v[lanes];
        UNSPOOL_UNROLL for (int r = 0; r < lanes; ++r) v[r] = load(rows[r] + k, n);
        S::template transpose<false>(v);
        UNSPOOL_UNROLL for (int c = 0; c < lanes; ++c) {
          if (c < n) store(to + (k + c) * stride, v[c]);
        }
      });
    }
  }

  static constexpr T lowest = static_cast<T>(-__builtin_inf());

  static Vector load_scores(const T* from, Index count) {
    return count >= lanes ? load(from) : S::first(count) ? load(from, count) : all(lowest);
  }

  static T soften(T* scores, Index count, Softmax<T>& softmax) {
    const auto larger = [](Vector a, Vector b) { return a > b ? a : b; };
    Vector most = all(softmax.max), sum = {};
    for (Index i = 0; i < count; i += lanes)
      most = larger(load_scores(scores + i, count - i), most);
    most = S::across(most, larger);
    const Vector shift = most == lowest ? Vector{} : most;
    each_vector(count, [&](Index i, Index n) __attribute__((always_inline)) {
      const Vector weights = S::exp(load_scores(scores + i, n) - shift);
      store(scores + i, weights, n);
      sum += weights;
    });
    const T shrink = softmax.max == lowest ? 0 : S::exp(softmax.max - shift)[0];
    softmax = {most[0], softmax.sum * shrink + S::total(sum)[0]};
    return shrink;
  }

  static void unsoften(T* scores, T* gradients, Index count, Softmax<T> taped, const T* out,
                       const T* d_out, Index size) {
    Vector mean = {};
    for (Index i = 0; i < size; i += lanes)
      mean += load(out + i, size - i) * load(d_out + i, size - i);
    mean = S::total(mean);
    each_vector(count, [&](Index i, Index n) __attribute__((always_inline)) {
      const Vector weights = taped.sum * S::exp(load_scores(scores + i, n) - taped.max);
      store(scores + i, weights, n);
      store(gradients + i, weights * (load(gradients + i, n) - mean), n);
    });
  }

  static constexpr Kernels<T> table{lanes,
                                    tile_vectors * lanes,
                                    multiply,
                                    dot,
                                    copy,
                                    transpose,
                                    CellLoops<T>::step,
                                    CellLoops<T>::unstep,
                                    soften,
                                    unsoften};
};

}  // namespace

const KernelSet UNSPOOL_KERNELS{Loops<float>::table, Loops<double>::table};

}  // namespace unspool::cpu
