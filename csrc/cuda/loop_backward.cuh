// The turns between the products of a backward step, in the tiled or the stepwise loop.
#pragma once

#include "cells/step.h"
#include "cuda/loop_arrays.cuh"

namespace unspool::cuda {

template <DType dtype, int pack>
class BackwardTurns : public LoopArrays<dtype, pack> {
  using Base = LoopArrays<dtype, pack>;
  using Base::args, Base::team, Base::slot, Base::step, Base::marks, Base::is_last, Base::collect;
  using Base::in_state, Base::in_kept, Base::in_steps, Base::in_output;
  using typename Base::Kept, typename Base::Marks, typename Base::Stored, typename Base::Values;

 public:
  static constexpr bool backward = true;
  using Base::Base;

  __device__ __forceinline__ void ends() const {
    team.template each_unit<pack>(args.hidden, [&](Unit u) {
      const Marks m = marks(u.row);
      if (args.c) Stored::write(slot.c_out, in_state(u, args.hidden), later_dc(u).values(m));
      if (u.column < args.state) Stored::write(slot.h_out, in_state(u, args.state), later_dh(u, m));
    });
  }

  __device__ __forceinline__ void output() const {
    team.template each_unit<pack>(args.state, [&](Unit u) {
      const Values dh = take_dh(u, marks(u.row));
      this->write_operand(args.projecting, 0, u, dh);
      Stored::write(args.projected_gradients, in_steps(u, args.state), dh);
    });
  }

  template <class E>
  __device__ __forceinline__ void cells() const {
    if constexpr (E::shape.normalised) {
      normalised_cells<E>();
    } else {
      team.template each_unit<pack>(args.hidden, [&](Unit u) {
        const Marks m = marks(u.row);
        Inputs<E> in = read<E>(u, m);
        Values carried, h;
        Base::each_in_pack(in.values, [&](int i, auto* own) {
          cells::Slopes<E> slopes{};
          slopes.find(own, in.before[i]);
          h[i] = cells::output_of<E>(own, E::state(own, in.before[i]));
          carried[i] = slopes.retreat(in.dh[i], in.dc[i], own);
        });
        write<E>(u, m, in.values, carried.where(m.live, in.dc));
        if (is_projected<E>())
          Stored::write(args.unprojected, in_steps(u, args.hidden), h.where(m.live));
      });
    }
  }

 private:
  template <class E>
  struct Inputs {
    Values values[E::shape.values()], before, dh, dc;
  };

  /// The gradient that the caller or the next step gives a state, but for the product's part.
  struct Later {
    Stored given;
    Kept kept;

    __device__ Values values(Marks m) const {
      return (given.values() + kept.values()).where(!m.cut);
    }
  };

  template <class E>
  __device__ bool is_projected() const {
    constexpr cells::Shape shape = E::shape;
    return shape.has_c() && !shape.normalised && args.last_phase == Phase::output;
  }

  template <class E>
  __device__ __forceinline__ void normalised_cells() const {
    using Row = NormalisedRow<E, pack>;
    constexpr int gates = E::shape.gates, norms = E::shape.norms();
    Row sequence(args, team);
    sequence.each_sequence([&](int row) {
      const Marks m = marks(row);
      sequence.each_pack([&](auto* units, int column) {
        const typename Base::template Norms<E> weights(*this, column);
        const Inputs<E> in = read<E>({row, column}, m);
        weights.fill(units, in.values, in.before);
#pragma unroll
        for (int i = 0; i < pack; ++i) units[i].dh = in.dh[i], units[i].carried = in.dc[i];
      });
      if (m.live) cells::NormalisedStep<E, Row>(sequence).retreat();
      sequence.each_pack([&](auto* units, int column) {
        Values d_sums[gates];
#pragma unroll
        for (int gate = 0; gate < gates; ++gate) {
          d_sums[gate] = collect([&](int i) { return units[i].values[gate]; });
        }
        write<E>({row, column}, m, d_sums, collect([&](int i) { return units[i].carried; }));
        if (!m.live) return;
        const Offset first = in_kept({row, column}, 2 * norms * args.hidden);
        Kept sums[2 * norms];
#pragma unroll
        for (int n = 0; n < 2 * norms; ++n)
          sums[n] = Kept::at(args.step_sums, first + n * args.hidden);
#pragma unroll
        for (int n = 0; n < 2 * norms; ++n) {
          const Values term = collect([&](int i) {
            return units[i].gradient[n % norms] * (n < norms ? units[i].plain[n % norms] : 1);
          });
          Kept::write(args.step_sums, first + n * args.hidden, sums[n].values() + term);
        }
      });
    });
  }

  __device__ __forceinline__ Later later(Unit u, const void* given, const void* kept, int n) const {
    return {{is_last() ? given : nullptr, in_state(u, n)},
            {is_last() ? nullptr : kept, in_kept(u, n)}};
  }

  __device__ __forceinline__ Later later_dc(Unit u) const {
    return later(u, slot.c_in, args.c, args.hidden);
  }

  __device__ __forceinline__ Values later_dh(Unit u, Marks m) const {
    const Later direct = later(u, slot.h_in, args.h, args.state);
    const Values product = is_last() ? Values{} : this->read_product(args.recurrent, u);
    return direct.values(m) + product.where(m.next_live && !m.cut);
  }

  /// The whole gradient of this step's h. In the padding it is zero, and the state's passes
  /// through.
  __device__ __forceinline__ Values take_dh(Unit u, Marks m) const {
    const Stored dy = Stored::at(slot.source, in_output(u));
    if (step > 0) this->call_ahead(slot.source, in_output(u, -1));
    const Values passed = later_dh(u, m);
    Kept::write(args.h, in_kept(u, args.state), passed.where(!m.live));
    return (passed + dy.values()).where(m.live);
  }

  template <class E>
  __device__ __forceinline__ Inputs<E> read(Unit u, Marks m) const {
    constexpr cells::Shape shape = E::shape;
    const int hidden = args.hidden;
    const auto recall = [&](const void* array, int width, int skipped) {
      if (step > 0) this->call_ahead(array, in_steps(u, width, -1) + skipped);
      return Stored::at(array, in_steps(u, width) + skipped);
    };
    Stored values[shape.values()], before;
#pragma unroll
    for (int i = 0; i < shape.values(); ++i) {
      values[i] = i < shape.gates ? recall(args.gates, shape.gates * hidden, i * hidden)
                                  : recall(args.extras, hidden, 0);
    }
    if (shape.carried != cells::Carried::nothing)
      before = recall(shape.has_c() ? args.extras : args.states, hidden, 0);
    const Later dc = shape.has_c() ? later_dc(u) : Later{};
    Inputs<E> in;
    in.dh = is_projected<E>() ? this->read_product(args.projecting, u) : take_dh(u, m);
    in.dc = dc.values(m);
    in.before = before.values();
#pragma unroll
    for (int i = 0; i < shape.values(); ++i) in.values[i] = values[i].values();
    return in;
  }

  template <class E>
  __device__ __forceinline__ void write(Unit u, Marks m, const Values* d_sums,
                                        Values carried) const {
    constexpr cells::Shape shape = E::shape;
    const int hidden = args.hidden;
    const Offset first = in_steps(u, shape.gates * hidden);
#pragma unroll
    for (int gate = 0; gate < shape.gates; ++gate) {
      const Values recurrent = d_sums[shape.recurrent_value(gate)].where(m.live);
      this->write_operand(args.recurrent, 0, {u.row, u.column + gate * args.hidden}, recurrent);
      Stored::write(args.gate_gradients, first + gate * hidden, d_sums[gate].where(m.live));
      if (shape.summed < shape.gates)
        Stored::write(args.recurrent_gradients, first + gate * hidden, recurrent);
    }
    if (shape.has_c()) Kept::write(args.c, in_kept(u, args.hidden), carried);
    if (shape.carried == cells::Carried::h && m.live)
      Kept::write(args.h, in_kept(u, args.hidden), carried);
  }
};

}  // namespace unspool::cuda
