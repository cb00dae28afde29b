// Times candidates on the caller's own arguments. `Rules` is described in dispatch.h.
#pragma once

#include <chrono>

#include "core/candidates.h"
#include "core/tuner.h"
#include "engine/trace.h"
#include "gpu/device.h"

namespace unspool {

struct Trial {
  /// The places of those that could run, the fastest first.
  std::vector<int> ranking;
  /// False if memory ran out, which says nothing of how a candidate would do another time.
  bool fair = true;
};

/// A time is the wall time up to the stream's end, so that the cost of launching counts too. It
/// covers the backward pass if one will follow, and a candidate that fails in either pass is out.
template <class Rules, class Op = typename Rules::Op>
Trial hold_trial(const typename Candidates<Op>::Some& field, const typename Op::Problem& whole,
                 const typename Op::Forward& whole_data, Workspace& workspace) {
  const Untraced untraced;
  const auto probe = Rules::probe(whole, whole_data);
  const auto now = [&] {
    if (whole.device.is_cuda()) gpu::synchronize(workspace.stream());
    return std::chrono::steady_clock::now();
  };
  Trial trial;
  const auto time = [&](int place, Extent extent, int repeats) -> std::optional<double> {
    const Candidate<Op>& candidate = *field[place];
    const auto& problem = extent == Extent::probe ? probe->first : whole;
    const auto& data = extent == Extent::probe ? probe->second : whole_data;
    const auto start = now();
    try {
      for (int repeat = 0; repeat < repeats; ++repeat) {
        Workspace scratch = workspace.nested();
        const auto tape = candidate.engine->forward(problem, candidate.index, data, scratch);
        if (!problem.training) continue;
        candidate.engine->backward(problem, candidate.index,
                                   Rules::rehearse_backward(data, scratch), tape.get(), scratch);
      }
    } catch (const OutOfMemory&) {
      trial.fair = false;
      return {};
    } catch (const Error&) {
      return {};
    }
    return std::chrono::duration<double>(now() - start).count() / repeats;
  };
  trial.ranking = rank_by_time(static_cast<int>(field.size()), probe.has_value(), time);
  return trial;
}

}  // namespace unspool
