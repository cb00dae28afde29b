// A step of a normalised cell, which takes all units of a sequence together.
//
// One layer norm goes over the sums of all the gates, before they are activated. If there is a c,
// another goes over the new c, and its result is both carried and used for h.
#pragma once

#include "cells/shape.h"

namespace unspool::cells {

template <class V>
struct Pair {
  V first, second;
};

/// What a unit holds during a step. Each array has its gates, and then its c.
template <class E>
struct NormalisedUnit {
  using V = typename E::V;
  static constexpr int norms = E::shape.norms();

  /// A step is given the gates' sums in `plain`. It leaves there what each norm gave before its
  /// weight and bias.
  V plain[norms], weight[norms], bias[norms];
  /// The step is given what was carried, and gives the rest.
  V before, state, h;
  /// Going back, these become the gradients of the gates' sums.
  V values[E::shape.gates];
  /// Going back, it is given the gradients of h and of the new c. `carried` then becomes that of
  /// `before`, and `gradient` those of the norms' results.
  V dh, carried, gradient[norms];
};

/// No cell's unit is larger than so many of its vectors.
constexpr int most_unit_numbers = 5 * most_values + 9;

/// `Row` holds the units of one sequence. `each(run)` runs over them, `mean(run)` averages a `Pair`
/// over them, and `scale(variance)` is one over the root of that plus epsilon.
template <class E, class Row>
class NormalisedStep {
  using Unit = NormalisedUnit<E>;
  using V = typename E::V;
  using Real = typename Row::Real;
  static constexpr int gates = E::shape.gates;
  static constexpr bool has_c = E::shape.has_c();
  static_assert(sizeof(Unit) <= most_unit_numbers * sizeof(V));

 public:
  /// Takes the step forward.
  UNSPOOL_INLINE explicit NormalisedStep(Row& row) : row_(row) {
    const Norm of_gates = measure<0, gates>();
    gate_scale_ = of_gates.scale;
    row_.each([&](Unit& u) {
      UNSPOOL_UNROLL for (int i = 0; i < gates; ++i) u.values[i] = of_gates.apply(u, i);
      E::activate(u.values);
      u.h = u.state = E::state(u.values, u.before);
      if constexpr (has_c) u.plain[gates] = u.state;
    });
    if constexpr (has_c) {
      const Norm of_c = measure<gates, 1>();
      c_scale_ = of_c.scale;
      row_.each([&](Unit& u) { u.h = E::output(u.values, u.state = of_c.apply(u, gates)); });
    }
  }

  UNSPOOL_INLINE void retreat() {
    [[maybe_unused]] Pair<Real> of_c{};
    if constexpr (has_c) {
      row_.each([&](Unit& u) {
        u.gradient[gates] = u.carried + u.dh * E::output_slopes(u.values, u.state, u.gradient);
        u.gradient[gates - 1] *= u.dh;
      });
      of_c = measure_gradients<gates, 1>();
    }
    row_.each([&](Unit& u) {
      V d_state = u.dh;
      if constexpr (has_c) d_state = before_norm(u, gates, of_c, c_scale_);
      u.carried = d_state * E::state_slopes(u.values, u.before, u.gradient);
      UNSPOOL_UNROLL for (int i = 0; i < gates - has_c; ++i) u.gradient[i] *= d_state;
    });
    const Pair<Real> of_gates = measure_gradients<0, gates>();
    row_.each([&](Unit& u) {
      UNSPOOL_UNROLL for (int i = 0; i < gates; ++i) {
        u.values[i] = before_norm(u, i, of_gates, gate_scale_);
      }
    });
  }

 private:
  struct Norm {
    Real mean, scale;

    UNSPOOL_INLINE V apply(Unit& u, int i) const {
      u.plain[i] = (u.plain[i] - mean) * scale;
      return u.plain[i] * u.weight[i] + u.bias[i];
    }
  };

  /// The means of `term(unit, i)`, and of its product with `factor(unit, i)`.
  template <int first, int count, class Term, class Factor>
  UNSPOOL_INLINE Pair<Real> means(Term term, Factor factor) {
    const Pair<Real> found = row_.mean([&](const Unit& u) {
      Pair<V> sums{};
      UNSPOOL_UNROLL for (int i = first; i < first + count; ++i) {
        sums.first += term(u, i);
        sums.second += term(u, i) * factor(u, i);
      }
      return sums;
    });
    return {found.first / count, found.second / count};
  }

  /// One pass gives the mean and the variance. If the mean is so large that the variance would lose
  /// digits, a second measures from that mean.
  template <int first, int count>
  UNSPOOL_INLINE Norm measure() {
    Real mean = 0;
    for (bool again = false;; again = true) {
      const auto offset = [&](const Unit& u, int i) { return u.plain[i] - mean; };
      const Pair<Real> found = means<first, count>(offset, offset);
      const Real variance = found.second - found.first * found.first;
      mean += found.first;
      if (again || !(mean * mean > variance))
        return {mean, row_.scale(variance < 0 ? 0 : variance)};
    }
  }

  template <int first, int count>
  UNSPOOL_INLINE Pair<Real> measure_gradients() {
    return means<first, count>([](const Unit& u, int i) { return u.gradient[i] * u.weight[i]; },
                               [](const Unit& u, int i) { return u.plain[i]; });
  }

  /// The gradient of what went into a norm.
  UNSPOOL_INLINE static V before_norm(const Unit& u, int i, Pair<Real> means, Real scale) {
    return scale * (u.gradient[i] * u.weight[i] - means.first - u.plain[i] * means.second);
  }

  Row& row_;
  Real gate_scale_, c_scale_ = 0;
};

}  // namespace unspool::cells
