// The engines of this build. Each list is in order of preference for when nothing is timed.
#pragma once

#include <string>
#include <vector>

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool {

const std::vector<const RnnEngine*>& rnn_engines();
const std::vector<const AttentionEngine*>& attention_engines();

/// Why an engine that is not in an operator's list cannot run it. Empty for an unknown name.
Refusal why_absent(std::string_view engine);

void set_last_engine(const std::string& engine);

}  // namespace unspool
