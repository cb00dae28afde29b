// The engines of this build. Each list is in order of preference for when nothing is timed.
#pragma once

#include <string>
#include <vector>

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool {

const std::vector<const RnnEngine*>& rnn_engines();
const std::vector<const AttentionEngine*>& attention_engines();

/// Whether it is the name of an engine that this build lacks.
bool is_left_out(std::string_view engine);

inline std::string label_of(std::string_view engine, std::string_view algorithm) {
  std::string label(engine);
  return algorithm.empty() ? label : std::move(label.append(":").append(algorithm));
}

/// What UNSPOOL_ENGINE names, if it is among `engines` and runs on `device`. Otherwise empty.
template <class Op>
std::string_view default_engine(const std::vector<const Engine<Op>*>& engines, Device device);

void set_last_engine(const std::string& engine);

}  // namespace unspool
