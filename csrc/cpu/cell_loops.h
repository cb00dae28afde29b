// Takes the units of one sequence through a step of their cell, a vector at a time.
// It is a part of kernels.cpp, and like simd.h has internal linkage.
#pragma once

#include "cells/cells.h"
#include "cells/normalised.h"
#include "cells/step.h"
#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace unspool::cpu {
namespace {

template <class T>
class CellLoops : Simd<T> {
  using S = Simd<T>;
  using S::lanes, S::load, S::store;
  using Vector = typename S::Vector;

 public:
  static void step(Cell cell, const StepRow<T>& row, const Norms<T>& norms) {
    cells::with_cell<S>(cell, [&](auto equations) {
      using E = decltype(equations);
      if constexpr (E::shape.normalised) {
        Normalised<E>(row.units, norms).step(row);
      } else {
        step_units<E>(row);
      }
    });
  }

  static void unstep(Cell cell, const GradientRow<T>& row, const Norms<T>& norms) {
    cells::with_cell<S>(cell, [&](auto equations) {
      using E = decltype(equations);
      if constexpr (E::shape.normalised) {
        Normalised<E>(row.units, norms).unstep(row);
      } else {
        unstep_units<E>(row);
      }
    });
  }

 private:
  /// A vector of units from `u` on, of which `n` are left in the row. These are its loads and
  /// stores.
  template <class E>
  struct At {
    static constexpr int count = E::shape.values();
    static constexpr bool has_c = E::shape.has_c();
    static constexpr bool carries = E::shape.carried != cells::Carried::nothing;
    Index u, n;

    /// Returns what was carried.
    [[gnu::always_inline]] Vector read(const StepRow<T>& row, Vector* sums) const {
      constexpr int gates = E::shape.gates, summed = E::shape.summed;
      UNSPOOL_UNROLL for (int g = 0; g < gates; ++g) {
        Vector input = load(row.input + g * row.input_stride + u, n);
        Vector recurrent = load(row.recurrent + g * row.units + u, n);
        if (row.input_bias) {
          input += load(row.input_bias + g * row.hidden + u, n);
          recurrent += load(row.recurrent_bias + g * row.hidden + u, n);
        }
        sums[g] = g < summed ? input + recurrent : input;
        if (g >= summed) sums[g + count - gates] = recurrent;
      }
      return carries ? load(row.carried + u) : Vector{};
    }

    [[gnu::always_inline]] void save(const StepRow<T>& row, const Vector* values,
                                     Vector before) const {
      if (!row.saved) return;
      UNSPOOL_UNROLL for (int i = 0; i < count; ++i)
          store(row.saved + i * row.hidden + u, values[i], n);
      if (has_c) store(row.saved + count * row.hidden + u, before, n);
    }

    [[gnu::always_inline]] void write(const StepRow<T>& row, Vector h, Vector carried) const {
      store(row.h + u, h, n);
      if (carries) store(row.carried + u, carried);
    }

    /// Returns what was carried.
    [[gnu::always_inline]] Vector recall(const GradientRow<T>& row, Vector* values) const {
      UNSPOOL_UNROLL for (int i = 0; i < count; ++i) values[i] =
          load(row.saved + i * row.hidden + u, n);
      return load((has_c ? row.saved + count * row.hidden : row.h_before) + u, n);
    }

    [[gnu::always_inline]] Vector dh(const GradientRow<T>& row) const {
      return load(row.dh + u, n) + (row.dy ? load(row.dy + u, n) : Vector{});
    }
    [[gnu::always_inline]] Vector dc(const GradientRow<T>& row) const {
      return has_c ? load(row.dc + u) : Vector{};
    }

    [[gnu::always_inline]] void write(const GradientRow<T>& row, const Vector* d_sums,
                                      Vector d_carried) const {
      UNSPOOL_UNROLL for (int i = 0; i < count; ++i)
          store(row.d_sums + i * row.hidden + u, d_sums[i], n);
      store(row.dh + u, has_c ? Vector{} : d_carried);
      if (has_c) store(row.dc + u, d_carried);
    }
  };

  /// The row is a copy, so that no store can be taken to change it.
  template <class E>
  static void step_units(const StepRow<T> row) {
    for (At<E> at{0, row.units}; at.n > 0; at.u += lanes, at.n -= lanes) {
      Vector values[at.count];
      const Vector before = at.read(row, values);
      Vector carried = before;
      const Vector h = cells::advance<E>(values, carried);
      at.write(row, h, carried);
      at.save(row, values, before);
    }
  }

  template <class E>
  static void unstep_units(const GradientRow<T> row) {
    for (At<E> at{0, row.units}; at.n > 0; at.u += lanes, at.n -= lanes) {
      Vector values[at.count];
      cells::Slopes<E> slopes{};
      slopes.find(values, at.recall(row, values));
      at.write(row, values, slopes.retreat(at.dh(row), at.dc(row), values));
    }
  }

  /// The `Row` of cells/normalised.h.
  template <class E>
  class Normalised {
    using Unit = cells::NormalisedUnit<E>;
    static constexpr int gates = E::shape.gates;

   public:
    using Real = T;

    Normalised(Index units, const Norms<T>& norms) : units_(units), norms_(norms) {
      visit([&](Unit& unit, At<E> at) {
        UNSPOOL_UNROLL for (int i = 0; i < Unit::norms; ++i) {
          const Index place = i % gates * units + at.u;
          unit.weight[i] = load(norms.weights[i / gates] + place, at.n);
          unit.bias[i] = load(norms.biases[i / gates] + place, at.n);
        }
      });
    }

    void step(const StepRow<T>& row) {
      visit([&](Unit& unit, At<E> at) {
        unit.before = at.read(row, unit.plain);
        at.save(row, unit.plain, unit.before);
      });
      cells::NormalisedStep<E, Normalised>{*this};
      visit([&](Unit& unit, At<E> at) { at.write(row, unit.h, unit.state); });
    }

    void unstep(const GradientRow<T>& row) {
      visit([&](Unit& unit, At<E> at) {
        unit.before = at.recall(row, unit.plain);
        unit.dh = at.dh(row), unit.carried = at.dc(row);
      });
      cells::NormalisedStep<E, Normalised>(*this).retreat();
      visit([&](Unit& unit, At<E> at) {
        at.write(row, unit.values, unit.carried);
        UNSPOOL_UNROLL for (int i = 0; i < Unit::norms; ++i) {
          T *weight = norms_.gradients + i * units_ + at.u, *bias = weight + Unit::norms * units_;
          store(weight, load(weight, at.n) + unit.gradient[i] * unit.plain[i], at.n);
          store(bias, load(bias, at.n) + unit.gradient[i], at.n);
        }
      });
    }

    template <class Run>
    [[gnu::always_inline]] void each(Run run) const {
      visit([&](Unit& unit, At<E>) { run(unit); });
    }

    template <class Run>
    [[gnu::always_inline]] cells::Pair<T> mean(Run run) const {
      Vector first{}, second{};
      visit([&](Unit& unit, At<E> at) {
        const auto pair = run(unit);
        const auto within = S::first(at.n < lanes ? at.n : lanes);
        first += within ? pair.first : Vector{};
        second += within ? pair.second : Vector{};
      });
      return {S::total(first)[0] / static_cast<T>(units_),
              S::total(second)[0] / static_cast<T>(units_)};
    }

    T scale(T variance) const {
      return static_cast<T>(1 / __builtin_sqrt(variance + norms_.epsilon));
    }

   private:
    template <class Run>
    [[gnu::always_inline]] void visit(Run run) const {
      Unit* unit = reinterpret_cast<Unit*>(norms_.scratch);
      for (At<E> at{0, units_}; at.n > 0; at.u += lanes, at.n -= lanes) run(*unit++, at);
    }

    Index units_;
    const Norms<T>& norms_;
  };
};

}  // namespace
}  // namespace unspool::cpu
