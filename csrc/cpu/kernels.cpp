// Compiled once for each instruction set, as the table that UNSPOOL_KERNELS names. It must use no
// inline function of external linkage, of which the linker might keep this copy for all callers.
#include "cpu/kernels.h"

#include "cpu/simd.h"
#include "unspool/recurrent.h"

namespace unspool::cpu {
namespace {

using Index = std::int64_t;

template <class T>
struct Loops : Simd<T> {
  using S = Simd<T>;
  using S::all, S::lanes, S::load, S::store;
  using Vector = typename S::Vector;

  /// Two accumulators a row, leaving registers for the panel's row and a broadcast.
  static constexpr int most_rows = vector_registers == 32 ? 12 : 6;

  template <int count>
  static void multiply_rows(T* out, Index out_stride, const T* const* rows, Index wanted,
                            const T* panel, Index depth, Index columns) {
    if constexpr (count > 1) {
      if (wanted < count) {
        return multiply_rows<count - 1>(out, out_stride, rows, wanted, panel, depth, columns);
      }
    }
    Vector low[count] = {}, high[count] = {};
    for (Index k = 0; k < depth; ++k, panel += 2 * lanes) {
      const Vector a = load(panel), b = load(panel + lanes);
      __builtin_prefetch(panel + 32 * lanes);
      __builtin_prefetch(panel + 33 * lanes);
#pragma GCC unroll 16
      for (int r = 0; r < count; ++r) {
        low[r] += rows[r][k] * a;
        high[r] += rows[r][k] * b;
      }
    }
#pragma GCC unroll 16
    for (int r = 0; r < count; ++r, out += out_stride) {
      store(out, load(out, columns) + low[r], columns);
      store(out + lanes, load(out + lanes, columns - lanes) + high[r], columns - lanes);
    }
  }

  static void multiply(T* out, Index out_stride, const T* const* rows, Index count, const T* panel,
                       Index depth, Index columns) {
    // Even parts: a part of one or two rows would leave the FMA units waiting on each other.
    for (Index parts = (count + most_rows - 1) / most_rows; parts > 0; --parts) {
      const Index part = count / parts;
      multiply_rows<most_rows>(out, out_stride, rows, part, panel, depth, columns);
      out += part * out_stride;
      rows += part;
      count -= part;
    }
  }

  static void step(Cell cell, const StepRow<T>& row, const T* bias, Units units) {
    for (Index u = units.begin; u < units.end; u += lanes) {
      const Index n = units.end - u;
      const auto at = [&](int gate) { return gate * units.hidden + u; };
      const auto sum = [&](int gate) __attribute__((always_inline)) {
        return load(row.gates + at(gate), n) + load(bias + at(gate), n);
      };
      const auto keep = [&](int gate, Vector value) __attribute__((always_inline)) {
        store(row.gates + at(gate), value, n);
        return value;
      };
      Vector h;
      if (cell == Cell::lstm) {
        const Vector i = keep(0, S::sigmoid(sum(0))), f = keep(1, S::sigmoid(sum(1)));
        const Vector g = keep(2, S::tanh(sum(2))), o = keep(3, S::sigmoid(sum(3)));
        const Vector c = f * load(row.before + u, n) + i * g;
        store(row.extra + u, c, n);
        h = o * S::tanh(c);
      } else if (cell == Cell::gru) {
        const Vector r = keep(0, S::sigmoid(sum(0))), z = keep(1, S::sigmoid(sum(1)));
        const Vector recurrent = load(row.extra + u, n) + load(bias + at(3), n);
        store(row.extra + u, recurrent, n);
        const Vector fresh = keep(2, S::tanh(sum(2) + r * recurrent));
        h = fresh + z * (load(row.before + u, n) - fresh);
      } else {
        const Vector x = sum(0);
        h = keep(0, cell == Cell::tanh ? S::tanh(x) : x < 0 ? Vector{} : x);
      }
      store(row.h + u, h, n);
    }
  }

  static void unstep(Cell cell, const GradientRow<T>& row, Units units) {
    for (Index u = units.begin; u < units.end; u += lanes) {
      const Index n = units.end - u;
      const auto gate = [&](int g) { return load(row.gates + g * units.hidden + u, n); };
      const auto put = [&](T* to, int g, Vector d) { store(to + g * units.hidden + u, d, n); };
      const Vector dh = load(row.dh + u, n);
      Vector direct = {};
      if (cell == Cell::lstm) {
        const Vector i = gate(0), f = gate(1), g = gate(2), o = gate(3);
        const Vector squashed = S::tanh(load(row.extra + u, n));
        const Vector dc = load(row.dc + u, n) + dh * o * (1 - squashed * squashed);
        put(row.d_input, 0, dc * g * i * (1 - i));
        put(row.d_input, 1, dc * load(row.before + u, n) * f * (1 - f));
        put(row.d_input, 2, dc * i * (1 - g * g));
        put(row.d_input, 3, dh * squashed * o * (1 - o));
        store(row.dc + u, dc * f, n);
      } else if (cell == Cell::gru) {
        const Vector r = gate(0), z = gate(1), fresh = gate(2);
        const Vector d_fresh = dh * (1 - z) * (1 - fresh * fresh);
        const Vector dr = d_fresh * load(row.extra + u, n) * r * (1 - r);
        const Vector dz = dh * (load(row.before + u, n) - fresh) * z * (1 - z);
        put(row.d_input, 0, dr);
        put(row.d_input, 1, dz);
        put(row.d_input, 2, d_fresh);
        put(row.d_recurrent, 0, dr);
        put(row.d_recurrent, 1, dz);
        put(row.d_recurrent, 2, d_fresh * r);
        direct = dh * z;
      } else {
        const Vector h = gate(0);
        put(row.d_input, 0, cell == Cell::tanh ? dh * (1 - h * h) : h > 0 ? dh : Vector{});
      }
      store(row.dh + u, direct, n);
    }
  }

  static constexpr T lowest = static_cast<T>(-__builtin_inf());

  static T maximum(const T* values, Index count) {
    Vector most = all(lowest);
    for (Index i = 0; i < count; i += lanes) {
      const Vector v = load(values + i, count - i, lowest);
      most = v > most ? v : most;
    }
    T result = lowest;
    for (Index lane = 0; lane < lanes; ++lane) result = most[lane] > result ? most[lane] : result;
    return result;
  }

  static T exponentiate(T* values, Index count, T shift, T factor) {
    Vector sum = {};
    for (Index i = 0; i < count; i += lanes) {
      const Vector v = factor * S::exp(load(values + i, count - i, lowest) - shift);
      store(values + i, v, count - i);
      sum += v;
    }
    T result = 0;
    for (Index lane = 0; lane < lanes; ++lane) result += sum[lane];
    return result;
  }

  static constexpr Kernels<T> table{2 * lanes, multiply, step, unstep, maximum, exponentiate};
};

}  // namespace

const KernelSet UNSPOOL_KERNELS{Loops<float>::table, Loops<double>::table};

}  // namespace unspool::cpu
