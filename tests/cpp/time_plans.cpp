// Times many plans for the sweeps of some layers on the GPU, and fails if two disagree.
//
// usage: time_plans [STEPS [PLANS]] < LAYERS > FILE
//
// Each line of LAYERS is `lstm|gru ELEMENT_BYTES HIDDEN BATCH DIRECTIONS`. FILE is CSV for
// tests/benchmarks/fit_plans.py: layer, backward, exchange, modelled and real time, and the loads.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>
#include <random>

#include "cuda/sweep_cost.h"
#include "cuda/sweeper.h"

namespace {

using namespace unspool;
using namespace unspool::cuda;

class Bench {
 public:
  explicit Bench(const RnnProblem& p) : p_(p), workspace_(p.device, context_) {
    const int steps = static_cast<int>(p.steps);
    const Index cells = p.directions * p.batch * p.hidden;
    gate_bytes_ = steps * cells * p.gates() * width_of(p.dtype);
    gates_ = draw(steps * cells * p.gates(), 1);
    args_.steps = steps;
    args_.batch = static_cast<int>(p.batch);
    args_.hidden = static_cast<int>(p.hidden);
    args_.directions = static_cast<int>(p.directions);
    args_.batch_stride = args_.directions * args_.hidden;
    args_.step_stride = args_.batch * args_.batch_stride;
    for (void** array : {&args_.gates, &args_.gate_gradients, &args_.recurrent_gates})
      *array = workspace_.take(gate_bytes_);
    for (void** array : {&args_.states, &args_.extras, &args_.y}) *array = draw(steps * cells, 1);
    args_.dy = draw(steps * cells, 1);
    args_.bias_sums = workspace_.take<float>(4 * cells);
    for (LayerDirection& d : args_.each) {
      const float bound = 1 / std::sqrt(static_cast<float>(p.hidden));
      d.weight_hh = draw(p.gates() * p.hidden * p.hidden, bound);
      d.h_out = draw(p.batch * p.hidden, 1);
      d.c_out = draw(p.batch * p.hidden, 1);
    }
  }

  /// Nanoseconds a step, the set-up included.
  double time(const SweepPlan& plan, bool backward) {
    Workspace scratch = workspace_.nested();
    args_.mailbox = scratch.take(mailbox_bytes(plan, backward, p_.steps));
    const Sweeper sweeper(p_, backward, plan);
    double best = HUGE_VAL;
    for (int repeat = 0; repeat < 2; ++repeat) {
      copy(args_.gates, gates_, gate_bytes_);
      const auto watch = gpu::Stopwatch::start({});
      sweeper.run(args_, {});
      watch->stop();
      best = std::min(best, watch->microseconds() * 1e3 / args_.steps);
    }
    return best;
  }

  /// The forward sweep's gates are the backward one's input.
  void keep_tape() { copy(gates_, args_.gates, gate_bytes_); }

  /// The state at the sweep's end.
  std::vector<float> result() const {
    const Index size = p_.batch * p_.hidden, width = width_of(p_.dtype);
    std::vector<char> bytes(size * width);
    copy(bytes.data(), args_.each[p_.directions - 1].h_out, size * width);
    std::vector<float> values(size);
    for (Index i = 0; i < size; ++i) std::memcpy(high(&values[i]), &bytes[i * width], width);
    return values;
  }

 private:
  static void copy(void* to, const void* from, Index bytes) {
    gpu::check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "a copy");
  }

  /// The bytes of a float that an element has: bfloat16 is its upper half.
  char* high(float* value) const { return reinterpret_cast<char*>(value) + 4 - width_of(p_.dtype); }

  void* draw(Index size, float bound) {
    const Index width = width_of(p_.dtype), period = std::min<Index>(size, 1'000'003);
    std::vector<char> bytes(period * width);
    for (Index i = 0; i < period; ++i) {
      float value = std::uniform_real_distribution(-bound, bound)(generator_);
      std::memcpy(&bytes[i * width], high(&value), width);
    }
    void* array = workspace_.take(size * width);
    for (Index first = 0; first < size; first += period) {
      copy(advance(array, first * width), bytes.data(), std::min(period, size - first) * width);
    }
    return array;
  }

  RnnProblem p_;
  Context context_;
  Workspace workspace_;
  std::minstd_rand generator_;
  SweepArgs args_{};
  void* gates_;
  Index gate_bytes_;
};

bool agree(const std::vector<float>& a, const std::vector<float>& b) {
  double difference = 0, size = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    difference += (a[i] - b[i]) * (a[i] - b[i]);
    size += b[i] * b[i];
  }
  return difference < 1e-3 * size;
}

}  // namespace

int main(int count, char** words) {
  const std::size_t most_plans = count > 2 ? std::stoul(words[2]) : 250;
  RnnProblem p;
  p.steps = count > 1 ? std::stoi(words[1]) : 100;
  p.device = Device::cuda();
  p.tf32 = true;
  const gpu::DeviceGuard guard("time_plans", p.device);
  const Chip& chip = chip_of(p.device);
  int layer = 0, wrong = 0;
  std::string cell;
  for (SweepSize s{}; std::cin >> cell >> s.element_bytes >> s.hidden >> s.batch >> s.directions;) {
    p.cell = cell == "gru" ? Cell::gru : Cell::lstm;
    p.dtype = s.element_bytes == 2 ? DType::bfloat16 : DType::float32;
    p.hidden = s.hidden, p.batch = s.batch, p.directions = s.directions;
    Bench bench(p);
    for (bool backward : {false, true}) {
      s.backward = backward;
      const auto cost = [&](const SweepPlan& plan) { return step_cost(plan, backward, chip); };
      std::vector<SweepPlan> plans = sweep_plans(s, chip);
      std::sort(plans.begin(), plans.end(), [&](auto& a, auto& b) { return cost(a) < cost(b); });
      plans.resize(std::min(plans.size(), most_plans));
      std::vector<float> first;
      for (const SweepPlan& plan : plans) {
        const double time = bench.time(plan, backward);
        if (first.empty()) first = bench.result();
        const bool right = agree(bench.result(), first);
        wrong += !right;
        std::cout << layer << ',' << backward << ',' << static_cast<int>(plan.exchange) << ','
                  << cost(plan) << ',' << (right ? time : NAN);
        for (double load : step_loads(plan, chip)) std::cout << ',' << load;
        std::cout << std::endl;
      }
      bench.keep_tape();
    }
    ++layer;
  }
  if (wrong) std::cerr << wrong << " plans disagree with the first; their time is given as nan\n";
  return wrong > 0;
}
