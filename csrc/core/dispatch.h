// Chooses an algorithm for a checked problem, and runs it.
//
// A rule puts the candidates in order, by what they say of themselves, and the first that accepts
// runs. Timing changes that order only on request, or once a `History` shows that it is repaid.
//
// `Rules` holds what is particular to an operator:
//   Op                         the operator, from csrc/engine
//   candidates()               the algorithms of its engines
//   identity(problem)          all that a backward pass must share with its forward pass
//   family(problem, data)      what problems must share in order to share a history
//   families                   how many histories are kept
//   interchangeable(problem)   whether all candidates give one result, up to rounding
//   probe(problem, data)       a short version of the problem, if it is long enough to have one
//   rehearse_backward(data, w) arguments for a backward pass on scratch memory, for timing
#pragma once

#include <numeric>
#include <utility>

#include "base/cache.h"
#include "base/dropout.h"
#include "core/engines.h"
#include "core/history.h"
#include "core/trial.h"

namespace unspool {

template <class Rules>
class Dispatch {
  using Op = typename Rules::Op;
  using Problem = typename Op::Problem;
  using Forward = typename Op::Forward;
  /// Places among `candidates_`.
  using Order = std::vector<int>;

 public:
  /// An empty `engine` permits all that take the problem's device.
  Dispatch(std::string_view op, const Problem& problem, std::string_view engine)
      : op_(op), problem_(problem) {
    const Candidates<Op>& all = Rules::candidates();
    const std::string_view name = engine.empty() ? default_engine() : engine;
    if (!name.empty()) candidates_ = all.named(name);
    named_ = !candidates_.empty() && candidates_[0]->engine->device() == problem.device.kind;
    if (!named_ && !engine.empty()) {
      if (candidates_.empty() && !all.is_absent(engine)) throw all.unknown(op, engine);
      give_up(text(
          "\n  ", engine, ": ",
          candidates_.empty() ? *gpu::unavailable() : text("the data is on ", problem.device)));
    }
    if (!named_) candidates_ = all.on(problem.device);
    answers_.resize(candidates_.size());
  }

  void forward(const Forward& data, const Context& context, Workspace& workspace, Tape* tape) {
    for (int place : order(data, context, workspace)) {
      if (!accepts(place)) continue;
      const Candidate<Op>& candidate = *candidates_[place];
      try {
        Workspace scratch = workspace.nested();
        return finish(candidate,
                      candidate.engine->forward(problem_, candidate.index, data, scratch), tape);
      } catch (const Unsupported& declined) {
        answers_[place] = Refusal(declined.what());
      }
    }
    give_up(reasons());
  }

  /// For a problem with nothing to compute, whose outputs the core has written.
  void skip_forward(Tape* tape) { finish(*candidates_[first_to_accept(listed())], nullptr, tape); }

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
    const Candidate<Op>& candidate = *candidates_.front();
    candidate.engine->backward(problem_, candidate.index, data, tape, workspace);
  }

 private:
  Order order(const Forward& data, const Context& context, Workspace& workspace) {
    Order order = listed();
    if (order.size() == 1) return order;
    if (problem_.deterministic || !Rules::interchangeable(problem_)) {
      sort(order, [&](int place) { return !candidates_[place]->algorithm.deterministic; });
      return order;
    }
    std::vector<Estimate> estimates;
    estimates.reserve(order.size());
    for (const auto* c : candidates_) estimates.push_back(c->engine->estimate(problem_, c->index));
    sort(order, [&](int place) {
      return std::pair(candidates_[place]->algorithm.needs_trial,
                       estimates[place].seconds + estimates[place].setup);
    });
    return context.tune ? tuned(order, estimates, data, context, workspace) : order;
  }

  Order tuned(const Order& by_rule, const std::vector<Estimate>& estimates, const Forward& data,
              const Context& context, Workspace& workspace) {
    static Cache<History> histories(Rules::families);
    Key key = Rules::family(problem_, data);
    for (const auto* candidate : candidates_) key.push_back(reinterpret_cast<Index>(candidate));
    const auto history =
        histories.get(key, [&] { return std::make_shared<History>(candidates_.size()); });

    const Order known = history->order(by_rule);
    const int in_use = first_to_accept(known);
    const Order due =
        context.tune_at_once || named_ ? history->untimed() : history->credit(in_use, estimates);
    if (due.empty() || (problem_.device.is_cuda() && gpu::is_capturing(context.stream))) {
      return known;
    }

    Order field{in_use};
    for (int place : due) {
      if (place != in_use && accepts(place)) field.push_back(place);
    }
    if (field.size() == 1) return known;
    typename Candidates<Op>::Some entrants;
    for (int place : field) entrants.push_back(candidates_[place]);
    Trial trial = hold_trial<Rules>(entrants, problem_, data, workspace);
    for (int& place : trial.ranking) place = field[place];
    // The result of an unfair trial serves this call alone.
    History passing(candidates_.size());
    History& kept = trial.fair ? *history : passing;
    kept.record(field, trial.ranking);
    return kept.order(by_rule);
  }

  Order listed() const {
    Order order(candidates_.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  template <class Rank>
  static void sort(Order& order, Rank rank) {
    std::sort(order.begin(), order.end(),
              [&](int a, int b) { return std::pair(rank(a), a) < std::pair(rank(b), b); });
  }

  /// A candidate is asked once, and only when its turn comes, since it may open a library.
  bool accepts(int place) {
    const Candidate<Op>& candidate = *candidates_[place];
    if (!answers_[place]) answers_[place] = candidate.engine->refusal(problem_, candidate.index);
    return !*answers_[place];
  }

  int first_to_accept(const Order& order) {
    for (int place : order) {
      if (accepts(place)) return place;
    }
    give_up(reasons());
  }

  /// Of all the candidates, which must all have refused. An engine gives a reason once.
  std::string reasons() const {
    std::string lines;
    for (std::size_t place = 0; place < candidates_.size(); ++place) {
      const Candidate<Op>& candidate = *candidates_[place];
      const auto is_like = [&](std::size_t other) {
        return other < candidates_.size() && candidates_[other]->engine == candidate.engine &&
               answers_[other] == answers_[place];
      };
      if (is_like(place - 1)) continue;
      lines += text("\n  ", is_like(place + 1) ? candidate.engine->name() : candidate.label, ": ",
                    **answers_[place]);
    }
    return lines;
  }

  [[noreturn]] void give_up(const std::string& reasons) const {
    throw Unsupported(
        text(op_, ": cannot run this ", problem_.dtype, " problem on ", problem_.device, reasons));
  }

  static std::uint64_t fingerprint(const Problem& problem) {
    std::uint64_t hash = 1;
    for (Index field : Rules::identity(problem)) {
      hash = scramble(hash + static_cast<std::uint64_t>(field) + 1);
    }
    return hash;
  }

  void finish(const Candidate<Op>& candidate, std::shared_ptr<void> memory, Tape* tape) const {
    set_last_engine(candidate.label);
    if (tape) *tape = {std::move(memory), candidate.label, fingerprint(problem_), problem_.tf32};
  }

  std::string_view op_;
  const Problem& problem_;
  typename Candidates<Op>::Some candidates_;
  /// Whether the caller named them, which is a request for the best among them.
  bool named_;
  /// Each candidate's refusal or consent, once it has been asked.
  std::vector<std::optional<Refusal>> answers_;
};

}  // namespace unspool
