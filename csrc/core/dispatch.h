// Choice of engine and algorithm, for any operator.
//
// `Rules` gives what is particular to the operator:
//   Op                         the operator, as engines know it
//   engines()                  its engines
//   identity(problem)          all that a tape depends on
//   family(problem)            the key under which a tuning result is shared
//   interchangeable(problem)   whether all engines compute the same function
//   probe(problem, data)       a short version, if the problem is long enough to have one
//   rehearse_backward(data, w) arguments for a backward pass on scratch memory, for timing
#pragma once

#include <chrono>
#include <numeric>
#include <utility>

#include "base/cache.h"
#include "base/dropout.h"
#include "core/engines.h"
#include "core/tuner.h"
#include "engine/trace.h"
#include "gpu/device.h"

namespace unspool {

/// Sizes within a factor of two share a tuning result, so new lengths do not pause to tune.
inline Index size_class(Index size) {
  Index exponent = 0;
  while (Index{1} << exponent < size) ++exponent;
  return exponent;
}

template <class Rules>
class Dispatch {
  using Op = typename Rules::Op;
  using Problem = typename Op::Problem;
  using Forward = typename Op::Forward;

 public:
  /// Throws unless `engine`, or some engine if it is empty, takes the problem.
  Dispatch(std::string_view op, const Problem& problem, std::string_view engine)
      : op_(op), problem_(problem) {
    if (engine.empty()) engine = default_engine(Rules::engines(), problem.device);
    const std::string_view wanted = engine.substr(0, engine.find(':'));
    bool known = false;
    for (const Engine<Op>* each : Rules::engines()) {
      if (!wanted.empty() && each->name() != wanted) continue;
      known = true;
      // Asking a GPU engine would start CUDA for the sake of data on the CPU.
      if (problem.device.is_cuda() != (each->name() != "cpu")) {
        if (!wanted.empty()) refuse(wanted, text("the data is on ", problem.device));
      } else {
        enlist(*each, engine);
      }
    }
    if (!known) {
      if (!is_left_out(wanted)) {
        throw InvalidArgument(
            text(op, ": there is no engine '", engine, "'; there are cpu, cuda and cudnn"));
      }
      refuse(wanted, *gpu::unavailable());
    }
    if (candidates_.empty()) give_up();
  }

  void forward(const Forward& data, const Context& context, Workspace& workspace, Tape* tape) {
    for (int index : order(data, context, workspace)) {
      const Candidate& candidate = candidates_[index];
      try {
        Workspace scratch = workspace.nested();
        finish(candidate, candidate.engine->forward(problem_, candidate.algorithm, data, scratch),
               tape);
        return;
      } catch (const Unsupported& declined) {
        refuse(candidate.label, declined.what());
      }
    }
    give_up();
  }

  /// For a problem with nothing to compute, whose outputs the core has written.
  void skip_forward(Tape* tape) const { finish(candidates_.front(), nullptr, tape); }

  /// Checks that the tape belongs to this problem, and takes its memory.
  static std::shared_ptr<void> use_up(std::string_view op, const Problem& problem, Tape& tape) {
    if (tape.engine.empty()) {
      throw InvalidArgument(text(op, ": the tape is empty; each forward pass serves one backward"));
    }
    if (tape.problem != fingerprint(problem)) {
      throw InvalidArgument(text(op, ": the tape was recorded for other arguments"));
    }
    set_last_engine(tape.engine);
    return std::exchange(tape, {}).memory;
  }

  /// The dispatch must have been made with the tape's engine.
  void backward(const typename Op::Backward& data, void* tape, Workspace& workspace) const {
    const Candidate& candidate = candidates_.front();
    candidate.engine->backward(problem_, candidate.algorithm, data, tape, workspace);
  }

 private:
  struct Candidate {
    const Engine<Op>* engine;
    int algorithm;
    std::string label;
  };

  void enlist(const Engine<Op>& engine, std::string_view wanted) {
    std::vector<Candidate> matching;
    std::string labels;
    int algorithm = 0;
    for (std::string_view name : engine.algorithms()) {
      std::string label = label_of(engine.name(), name);
      if (wanted.empty() || wanted == engine.name() || wanted == label) {
        matching.push_back({&engine, algorithm, std::move(label)});
      } else {
        append(labels, label);
      }
      ++algorithm;
    }
    if (matching.empty()) {
      throw InvalidArgument(text(op_, ": there is no engine '", wanted, "'; try ", labels));
    }
    if (const Refusal refusal = engine.refusal(problem_)) return refuse(engine.name(), *refusal);
    candidates_.insert(candidates_.end(), matching.begin(), matching.end());
  }

  void refuse(std::string_view engine, const std::string& reason) {
    reasons_.append("\n  ").append(engine).append(": ").append(reason);
  }

  [[noreturn]] void give_up() const {
    throw Unsupported(
        text(op_, ": cannot run this ", problem_.dtype, " problem on ", problem_.device, reasons_));
  }

  static std::uint64_t fingerprint(const Problem& problem) {
    std::uint64_t hash = 1;
    for (Index field : Rules::identity(problem)) {
      hash = scramble(hash + static_cast<std::uint64_t>(field) + 1);
    }
    return hash;
  }

  void finish(const Candidate& candidate, std::shared_ptr<void> memory, Tape* tape) const {
    set_last_engine(candidate.label);
    if (tape) *tape = {std::move(memory), candidate.label, fingerprint(problem_), problem_.tf32};
  }

  std::vector<int> order(const Forward& data, const Context& context, Workspace& workspace) const {
    std::vector<int> preferred(candidates_.size());
    std::iota(preferred.begin(), preferred.end(), 0);
    if (preferred.size() == 1 || !context.tune || problem_.deterministic ||
        !Rules::interchangeable(problem_)) {
      return preferred;
    }

    static Cache<std::vector<int>> rankings(4096);
    Key key = Rules::family(problem_);
    for (const Candidate& c : candidates_) key.push_back(reinterpret_cast<Index>(c.engine));
    if (const auto known = rankings.find(key)) return *known;
    if (gpu::is_capturing(context.stream)) return preferred;

    std::vector<int> ranking = measure(data, workspace);
    // One that declined this problem may be the only one to take another of the family.
    for (int index : preferred) {
      if (!std::count(ranking.begin(), ranking.end(), index)) ranking.push_back(index);
    }
    return *rankings.get(key, [&] { return std::make_shared<std::vector<int>>(ranking); });
  }

  /// Wall time up to the stream's end, so that the cost of launching counts too.
  std::vector<int> measure(const Forward& data, Workspace& workspace) const {
    const Untraced trials;
    const auto probe = Rules::probe(problem_, data);
    const auto time = [&](int index, Extent extent, int repeats) -> std::optional<double> {
      const Candidate& candidate = candidates_[index];
      const Problem& problem = extent == Extent::probe ? probe->first : problem_;
      const Forward& operands = extent == Extent::probe ? probe->second : data;
      gpu::synchronize(workspace.stream());
      const auto start = std::chrono::steady_clock::now();
      try {
        for (int repeat = 0; repeat < repeats; ++repeat) {
          Workspace scratch = workspace.nested();
          const auto tape =
              candidate.engine->forward(problem, candidate.algorithm, operands, scratch);
          if (!problem.training) continue;
          candidate.engine->backward(problem, candidate.algorithm,
                                     Rules::rehearse_backward(operands, scratch), tape.get(),
                                     scratch);
        }
      } catch (const Unsupported&) {
        return {};
      } catch (const OutOfMemory&) {
        return {};
      }
      gpu::synchronize(workspace.stream());
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      return elapsed.count() / repeats;
    };
    return rank_by_time(static_cast<int>(candidates_.size()), probe.has_value(), time);
  }

  std::string_view op_;
  const Problem& problem_;
  std::vector<Candidate> candidates_;
  std::string reasons_;
};

}  // namespace unspool
