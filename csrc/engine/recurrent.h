// A recurrent problem as an engine receives it.
#pragma once

#include <vector>

#include "cells/cells.h"
#include "engine/engine.h"

namespace unspool {

struct Reset {
  Index sequence, step;
};

struct RnnProblem : Setting {
  Cell cell = Cell::lstm;
  Index steps = 0, batch = 0, input = 0, hidden = 0;
  /// Zero if there is none.
  Index projection = 0;
  Index layers = 0, directions = 1;
  bool bias = false;
  /// They are then among the operands, and the lists below are empty.
  bool lengths_on_gpu = false, resets_on_gpu = false;
  /// Empty if every sequence has all the steps.
  std::vector<Index> lengths;
  /// In order of sequence, then of step. None lies past its sequence's end.
  std::vector<Reset> resets;
  /// Zero if there is one layer. Feature f of layer l's output at (t, b) is at position
  /// ((l * steps + t) * batch + b) * output() + f of the mask.
  Dropout dropout;
  double epsilon = 0;

  bool has_lengths() const { return lengths_on_gpu || !lengths.empty(); }
  bool has_resets() const { return resets_on_gpu || !resets.empty(); }
  bool masks_on_gpu() const { return lengths_on_gpu || resets_on_gpu; }
  bool ragged() const { return has_lengths() || has_resets(); }
  Index length(Index sequence) const { return lengths.empty() ? steps : lengths[sequence]; }
  cells::Shape shape() const { return cells::shape_of(cell); }
  Index gates() const { return shape().gates; }
  /// The size of h.
  Index state() const { return projection ? projection : hidden; }
  Index output() const { return directions * state(); }
  Index input_of(Index layer) const { return layer == 0 ? input : output(); }
};

/// Sequences are time-major views with any strides. Weights and states are row-major.
struct RnnOperands {
  ConstTensor x;
  std::vector<LayerWeights> weights;
  /// May be left out.
  ConstTensor h0, c0;
  /// Left out unless they are on the GPU.
  ConstTensor lengths{}, resets{};
};

struct Recurrent {
  using Problem = RnnProblem;
  using Operands = RnnOperands;

  struct Forward : RnnOperands {
    RnnResults<Tensor> out;
  };

  struct Backward : RnnOperands {
    ConstTensor y;
    /// `h` and `c` may be left out.
    RnnResults<ConstTensor> incoming;
    /// Any may be left out; the weights' only all together.
    RnnGradients gradients;
  };
};

using RnnEngine = Engine<Recurrent>;

template <class T>
using LayerMember = T LayerOf<T>::*;

/// The members of a layer, for code that treats them all alike.
template <class T>
constexpr LayerMember<T> layer_members[] = {
    &LayerOf<T>::weight_ih,      &LayerOf<T>::weight_hh,        &LayerOf<T>::weight_hr,
    &LayerOf<T>::bias_ih,        &LayerOf<T>::bias_hh,          &LayerOf<T>::gate_norm_weight,
    &LayerOf<T>::gate_norm_bias, &LayerOf<T>::cell_norm_weight, &LayerOf<T>::cell_norm_bias};
constexpr const char* member_names[] = {"weight_ih",      "weight_hh",        "weight_hr",
                                        "bias_ih",        "bias_hh",          "gate_norm_weight",
                                        "gate_norm_bias", "cell_norm_weight", "cell_norm_bias"};
constexpr int member_count = 9;
/// The members from this one on belong to norms.
constexpr int first_norm_member = 5;
/// The first so many members are matrices, and the rest are vectors.
constexpr int matrix_count = 3;

template <class T>
const T& member(const LayerOf<T>& layer, int which) {
  return layer.*layer_members<T>[which];
}

template <class T>
T& member(LayerOf<T>& layer, int which) {
  return layer.*layer_members<T>[which];
}

/// PyTorch's name for a member of `weights[slot]`, such as "bias_hh_l1_reverse".
inline std::string weight_name(int which, Index slot, Index directions) {
  return text(member_names[which], "_l", slot / directions, slot % directions ? "_reverse" : "");
}

}  // namespace unspool
