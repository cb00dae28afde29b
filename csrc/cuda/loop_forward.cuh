// The turns between the products of a forward step, in the tiled or the stepwise loop.
#pragma once

#include "cells/step.h"
#include "cuda/loop_arrays.cuh"

namespace unspool::cuda {

template <DType dtype, int pack>
class ForwardTurns : public LoopArrays<dtype, pack> {
  using Base = LoopArrays<dtype, pack>;
  using Base::args, Base::team, Base::slot, Base::step, Base::marks, Base::is_last, Base::collect;
  using Base::in_state, Base::in_kept, Base::in_steps, Base::in_output;
  using typename Base::Kept, typename Base::Marks, typename Base::Stored, typename Base::Values;

 public:
  static constexpr bool backward = false;
  using Base::Base;

  __device__ __forceinline__ void ends() const {
    team.template each_unit<pack>(args.hidden, [&](Unit u) {
      const Marks m = marks(u.row);
      if (args.c) pass_c(u, m, Stored(slot.c_in, in_state(u, args.hidden)).values());
      if (u.column < args.state) pass_h(u, m, Stored(slot.h_in, in_state(u, args.state)).values());
    });
  }

  __device__ __forceinline__ void output() const {
    team.template each_unit<pack>(args.state, [&](Unit u) {
      const Marks m = marks(u.row);
      emit(u, m, this->read_product(args.projecting, u));
    });
  }

  template <class E>
  __device__ __forceinline__ void cells() const {
    if constexpr (E::shape.normalised) {
      normalised_cells<E>();
    } else {
      team.template each_unit<pack>(args.hidden, [&](Unit u) {
        const Marks m = marks(u.row);
        Values values[E::shape.values()], h;
        const Values before = read<E>(u, values);
        Values carried = before;
        Base::each_in_pack(values,
                           [&](int i, auto* own) { h[i] = cells::advance<E>(own, carried[i]); });
        write<E>(u, m, h, carried.where(m.live, before));
        save<E>(u, values, before);
      });
    }
  }

 private:
  template <class E>
  __device__ __forceinline__ void normalised_cells() const {
    using Row = NormalisedRow<E, pack>;
    Row sequence(args, team);
    sequence.each_sequence([&](int row) {
      const Marks m = marks(row);
      sequence.each_pack([&](auto* units, int column) {
        const typename Base::template Norms<E> norms(*this, column);
        Values sums[E::shape.gates];
        const Values before = read<E>({row, column}, sums);
        norms.fill(units, sums, before);
        save<E>({row, column}, sums, before);
      });
      cells::NormalisedStep<E, Row>{sequence};
      sequence.each_pack([&](auto* units, int column) {
        write<E>({row, column}, m, collect([&](int i) { return units[i].h; }),
                 collect([&](int i) {
                   return units[i].state;
                 }).where(m.live, collect([&](int i) { return units[i].before; })));
      });
    });
  }

  /// Gives the sums, and returns what was carried.
  template <class E>
  __device__ __forceinline__ Values read(Unit u, Values* sums) const {
    constexpr cells::Shape shape = E::shape;
    const int hidden = args.hidden, width = shape.gates * hidden;
    Kept before;
    if (shape.carried != cells::Carried::nothing)
      before = Kept::at(shape.has_c() ? args.c : args.h, in_kept(u, args.hidden));
    Stored inputs[shape.gates], biases[shape.gates][2];
#pragma unroll
    for (int gate = 0; gate < shape.gates; ++gate) {
      inputs[gate] = Stored::at(args.gates, in_steps(u, width) + gate * hidden);
      biases[gate][0] = {slot.weights.bias_ih, this->in_vector(u.column + gate * hidden)};
      biases[gate][1] = {slot.weights.bias_hh, this->in_vector(u.column + gate * hidden)};
      if (!is_last()) this->call_ahead(args.gates, in_steps(u, width, 1) + gate * hidden);
    }
    Values recurrent[shape.gates];
    this->read_product(args.recurrent, u, recurrent);
#pragma unroll
    for (int gate = 0; gate < shape.gates; ++gate) {
      sums[gate] = inputs[gate].values() + biases[gate][0].values();
      const Values term = recurrent[gate] + biases[gate][1].values();
      sums[shape.recurrent_value(gate)] = gate < shape.summed ? sums[gate] + term : term;
    }
    return before.values();
  }

  template <class E>
  __device__ __forceinline__ void save(Unit u, const Values* values, Values before) const {
    constexpr cells::Shape shape = E::shape;
    if (!args.states) return;
    const int hidden = args.hidden;
    const Offset first = in_steps(u, shape.gates * hidden);
#pragma unroll
    for (int gate = 0; gate < shape.gates; ++gate)
      Stored::write(args.gates, first + gate * hidden, values[gate]);
    if (has_extras(shape)) {
      Stored::write(args.extras, in_steps(u, hidden),
                    shape.has_c() ? before : values[shape.values() - 1]);
    }
  }

  template <class E>
  __device__ __forceinline__ void write(Unit u, Marks m, Values h, Values carried) const {
    constexpr cells::Shape shape = E::shape;
    if (shape.has_c()) pass_c(u, m, carried);
    if (shape.has_c() && args.last_phase == Phase::output) {
      this->write_operand(args.projecting, 0, u, h);
    } else {
      emit(u, m, h);
    }
  }

  __device__ __forceinline__ void emit(Unit u, Marks m, Values h) const {
    Stored::write(slot.target, in_output(u), h.where(m.live));
    if (!m.live) h = Kept::at(args.h, in_kept(u, args.state)).values();
    pass_h(u, m, h);
  }

  /// Hands on the h that follows this step.
  __device__ __forceinline__ void pass_h(Unit u, Marks m, Values h) const {
    if (is_last()) return Stored::write(slot.h_out, in_state(u, args.state), h);
    if (m.cut) h = {};
    Kept::write(args.h, in_kept(u, args.state), h);
    // A NaN in the padding would reach the weights' gradients.
    if (!m.next_live) h = {};
    this->write_operand(args.recurrent, 1, u, h);
    Stored::write(args.states, in_steps(u, args.state, 1), h);
  }

  __device__ __forceinline__ void pass_c(Unit u, Marks m, Values c) const {
    if (is_last()) return Stored::write(slot.c_out, in_state(u, args.hidden), c);
    Kept::write(args.c, in_kept(u, args.hidden), c.where(!m.cut));
  }
};

}  // namespace unspool::cuda
