// The engines of this build. No other file of the core knows one by name.
#pragma once

#include <string>

#include "core/candidates.h"
#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool {

const Candidates<Recurrent>& rnn_candidates();
const Candidates<Attention>& attention_candidates();

/// The engine that UNSPOOL_ENGINE names, or none.
std::string_view default_engine();

void set_last_engine(const std::string& engine);

}  // namespace unspool
