// Runs a checked problem on the first algorithm of its plan that accepts it.
//
// A rule puts the candidates in order, by what they say of themselves. Timing changes that order
// only on request, or once a `History` shows that it is repaid.
//
// `Rules` holds what is particular to an operator:
//   Op                         the operator, from csrc/engine
//   candidates()               the algorithms of its engines
//   identity(problem)          all that a backward pass must share with its forward pass
//   shape(problem, data)       what problems must share in order to share a plan; it ends in a flag
//   family(problem, data)      and in order to share a history
//   families                   how many histories are kept
//   interchangeable(problem)   whether all candidates give one result, up to rounding
//   probe(problem, data)       a short version of the problem, if it is long enough to have one
//   rehearse_backward(data, w) arguments for a backward pass on scratch memory, for timing
#pragma once

#include <utility>

#include "base/dropout.h"
#include "core/plan.h"
#include "core/trial.h"

namespace unspool {

template <class Rules>
class Dispatch {
  using Op = typename Rules::Op;
  using Problem = typename Op::Problem;
  using Forward = typename Op::Forward;
  /// Places among the plan's candidates.
  using Order = std::vector<int>;

 public:
  /// `tape` is null unless the problem is one of training.
  Dispatch(std::string_view op, const Problem& problem, const Context& context, Tape* tape)
      : op_(op), problem_(problem), context_(context), tape_(tape) {}

  void forward(const Forward& data, Workspace& workspace) {
    adopt(Plan<Rules>::of(op_, problem_, data, context_.engine));
    const bool tunes = plan_->history && context_.tune;
    run(tunes ? tuned(data, workspace) : plan_->by_rule, [&](const Candidate<Op>& candidate) {
      Workspace scratch = workspace.nested();
      record(candidate, candidate.engine->forward(problem_, candidate.index, data, scratch));
    });
  }

  /// For a problem with nothing to compute, whose outputs the core has written.
  void skip_forward() {
    adopt(std::make_shared<Plan<Rules>>(op_, problem_, context_.engine));
    run(plan_->by_rule, [&](const Candidate<Op>& candidate) { record(candidate, nullptr); });
  }

  /// Checks that the tape belongs to this problem, and uses it up unless it is plain.
  Tape take_tape() {
    if (tape_->plain) return *tape_;
    if (tape_->engine.empty()) {
      throw InvalidArgument(
          text(op_, ": the tape is empty; each forward pass serves one backward"));
    }
    if (tape_->problem != fingerprint()) {
      throw InvalidArgument(text(op_, ": the tape was recorded for other arguments"));
    }
    set_last_engine(tape_->engine);
    return std::exchange(*tape_, {});
  }

  /// A plain tape does not say who wrote it. It goes to the one who would write it now.
  void backward(const typename Op::Backward& data, const Tape& taken, Workspace& workspace) {
    adopt(Plan<Rules>::of(op_, problem_, data, taken.plain ? context_.engine : taken.engine));
    const bool tunes = plan_->history && context_.tune;
    run(tunes ? plan_->history->order(plan_->by_rule) : plan_->by_rule,
        [&](const Candidate<Op>& candidate) {
          Workspace scratch = workspace.nested();
          candidate.engine->backward(problem_, candidate.index, data, taken.memory.get(), scratch);
        });
  }

 private:
  void adopt(std::shared_ptr<const Plan<Rules>> plan) {
    plan_ = std::move(plan);
    answers_.resize(plan_->candidates.size());
  }

  template <class Compute>
  void run(const Order& order, Compute compute) {
    for (int place : order) {
      if (!accepts(place)) continue;
      try {
        compute(*plan_->candidates[place]);
        return set_last_engine(plan_->candidates[place]->label);
      } catch (const Unsupported& declined) {
        answers_[place] = Refusal(declined.what());
      }
    }
    give_up(op_, problem_, reasons());
  }

  Order tuned(const Forward& data, Workspace& workspace) {
    History& history = *plan_->history;
    const Order known = history.order(plan_->by_rule);
    const int in_use = first_to_accept(known);
    const Order due = context_.tune_at_once || plan_->named
                          ? history.untimed()
                          : history.credit(in_use, plan_->estimates);
    if (due.empty() || (problem_.device.is_cuda() && gpu::is_capturing(context_.stream))) {
      return known;
    }

    Order field{in_use};
    for (int place : due) {
      if (place != in_use && accepts(place)) field.push_back(place);
    }
    if (field.size() == 1) return known;
    typename Candidates<Op>::Some entrants;
    for (int place : field) entrants.push_back(plan_->candidates[place]);
    Trial trial = hold_trial<Rules>(entrants, problem_, data, workspace);
    for (int& place : trial.ranking) place = field[place];
    // The result of an unfair trial serves this call alone.
    History passing(plan_->candidates.size());
    History& kept = trial.fair ? history : passing;
    kept.record(field, trial.ranking);
    return kept.order(plan_->by_rule);
  }

  /// A candidate is asked once, and only when its turn comes, since it may open a library.
  bool accepts(int place) {
    const Candidate<Op>& candidate = *plan_->candidates[place];
    if (!answers_[place]) answers_[place] = candidate.engine->refusal(problem_, candidate.index);
    return !*answers_[place];
  }

  int first_to_accept(const Order& order) {
    for (int place : order) {
      if (accepts(place)) return place;
    }
    give_up(op_, problem_, reasons());
  }

  /// Of all the candidates, which must all have refused. An engine gives a reason once.
  std::string reasons() const {
    const auto& candidates = plan_->candidates;
    std::string lines;
    for (std::size_t place = 0; place < candidates.size(); ++place) {
      const Candidate<Op>& candidate = *candidates[place];
      const auto is_like = [&](std::size_t other) {
        return other < candidates.size() && candidates[other]->engine == candidate.engine &&
               answers_[other] == answers_[place];
      };
      if (is_like(place - 1)) continue;
      lines += text("\n  ", is_like(place + 1) ? candidate.engine->name() : candidate.label, ": ",
                    **answers_[place]);
    }
    return lines;
  }

  std::uint64_t fingerprint() const {
    std::uint64_t hash = 1;
    for (Index field : Rules::identity(problem_)) {
      hash = scramble(hash + static_cast<std::uint64_t>(field) + 1);
    }
    return hash;
  }

  void record(const Candidate<Op>& candidate, std::shared_ptr<void> memory) const {
    if (!tape_ || tape_->plain) return;
    *tape_ = {std::move(memory), candidate.label, fingerprint(), problem_.tf32};
  }

  std::string_view op_;
  const Problem& problem_;
  const Context& context_;
  Tape* tape_;
  std::shared_ptr<const Plan<Rules>> plan_;
  /// Each candidate's refusal or consent, once it has been asked.
  std::vector<std::optional<Refusal>> answers_;
};

}  // namespace unspool
