// Ranks candidates by timing them. It knows nothing of operators or devices.
#pragma once

#include <functional>
#include <optional>
#include <vector>

namespace unspool {

enum class Extent { probe, whole };

/// Runs a candidate `repeats` times and returns the seconds for one, or none if it cannot run.
/// A probe is a short version of the problem.
using Timer = std::function<std::optional<double>(int candidate, Extent extent, int repeats)>;

/// The candidates that could run, the fastest first. With `probe`, those that are far behind on
/// the probe are never run whole.
std::vector<int> rank_by_time(int candidates, bool probe, const Timer& time);

}  // namespace unspool
