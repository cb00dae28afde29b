// The choice of an engine, among made-up ones that count what is asked of them.
#include "core/dispatch.h"
#include "expect.h"

using namespace unspool;

namespace {

struct Fake final : RnnEngine {
  Fake(std::string_view own, Estimate cost, Algorithm algorithm = {})
      : own(own), cost(cost), algorithm(algorithm) {}

  std::string_view name() const override { return own; }
  Device::Kind device() const override { return Device::Kind::cpu; }
  std::vector<Algorithm> algorithms() const override { return {algorithm}; }
  Estimate estimate(const RnnProblem&, int) const override { return ++estimates, cost; }

  Refusal refusal(const RnnProblem&, int) const override {
    ++asked;
    return refuses ? Refusal("it is told to refuse") : Refusal();
  }

  std::shared_ptr<void> forward(const RnnProblem&, int, const Recurrent::Forward&,
                                Workspace&) const override {
    ++runs;
    if (lacks_memory) throw OutOfMemory("no memory");
    return nullptr;
  }

  void backward(const RnnProblem&, int, const Recurrent::Backward&, void*,
                Workspace&) const override {
    if (fails_backward) throw Error("EXECUTION_FAILED");
  }

  std::string_view own;
  Estimate cost;
  Algorithm algorithm;
  bool refuses = false, lacks_memory = false, fails_backward = false;
  mutable int asked = 0, runs = 0, estimates = 0;
};

/// Each `test` has engines and histories of its own.
template <int test>
struct World {
  using Op = Recurrent;
  static constexpr std::size_t families = 8;

  /// The second is expected to be ten times as fast, after a set-up of a hundred calls.
  static inline Fake ready{"ready", {1e-2}}, planned{"planned", {1e-3, 1}, {"", false}};

  static const auto& candidates() {
    static const Candidates<Op> all({&planned, &ready}, {});
    return all;
  }
  static Key identity(const RnnProblem&) { return {}; }
  static Key shape(const RnnProblem& p, const RnnOperands&) { return {p.batch, 0}; }
  static Key family(const RnnProblem& p, const RnnOperands&) { return {p.batch}; }
  static bool interchangeable(const RnnProblem&) { return true; }
  static std::optional<std::pair<RnnProblem, Op::Forward>> probe(const RnnProblem&,
                                                                 const Op::Forward&) {
    return {};
  }
  static Op::Backward rehearse_backward(const Op::Forward&, Workspace&) { return {}; }

  static std::string call(const Context& context = {}, Index batch = 1) {
    RnnProblem p;
    p.batch = batch;
    p.training = true;
    p.deterministic = context.deterministic;
    Workspace workspace(p.device, context);
    Dispatch<World>("op", p, context, nullptr).forward({}, workspace);
    return last_engine();
  }
};

Context at_once() {
  Context context;
  context.tune_at_once = true;
  return context;
}

void a_call_never_pays_for_a_later_one() {
  using W = World<0>;
  for (Index batch = 2; batch < 500; ++batch) EXPECT(W::call({}, batch) == "ready");
  for (int call = 0; call < 100; ++call) EXPECT(W::call() == "ready");
  EXPECT(W::planned.asked == 0 && W::ready.runs == 598 && W::ready.estimates == 499);
  for (int call = 0; call < 20; ++call) W::call();
  EXPECT(W::planned.runs > 0);
}

void determinism_and_the_switch_stop_all_timing() {
  using W = World<1>;
  Context untuned, deterministic = at_once();
  untuned.tune = false;
  deterministic.deterministic = true;
  for (int call = 0; call < 500; ++call) EXPECT(W::call(untuned) == "ready");
  W::planned.cost = {};
  EXPECT(W::call(deterministic) == "ready" && W::planned.asked == 0);
  EXPECT(W::call(untuned, 2) == "planned");
}

void one_that_fails_backward_is_passed_over() {
  using W = World<2>;
  W::ready.fails_backward = true;
  EXPECT(W::call(at_once()) == "planned" && W::ready.runs == 1);
  EXPECT(W::call() == "planned" && W::call(at_once()) == "planned" && W::ready.runs == 1);
}

void a_trial_without_memory_is_not_remembered() {
  using W = World<3>;
  W::ready.lacks_memory = true;
  EXPECT(W::call(at_once()) == "planned");
  W::ready.lacks_memory = false;
  EXPECT(W::call() == "ready");
  W::planned.fails_backward = true;
  const int before = W::planned.runs;
  EXPECT(W::call(at_once()) == "ready" && W::planned.runs == before + 1);
}

void refusals_fall_through_and_are_all_given() {
  using W = World<4>;
  W::ready.refuses = true;
  EXPECT(W::call() == "planned");
  W::planned.refuses = true;
  EXPECT(throws<Unsupported>("planned: it is told to refuse\n  ready: it is", [] { W::call(); }));
}

}  // namespace

int main() {
  a_call_never_pays_for_a_later_one();
  determinism_and_the_switch_stop_all_timing();
  one_that_fails_backward_is_passed_over();
  a_trial_without_memory_is_not_remembered();
  refusals_fall_through_and_are_all_given();
  return failures;
}
