// Times many plans for the time loops of some layers on the GPU, and fails if two disagree.
//
// usage: time_plans [STEPS [PLANS]] < LAYERS > FILE
//
// Each line of LAYERS is `CELL ELEMENT_BYTES HIDDEN BATCH DIRECTIONS STACK PROJECTION`, where a
// STACK above 0 asks for fused sweeps of so many layers. FILE is CSV for
// tests/benchmarks/fit_plans.py: layer, backward, model, modelled and real time, and the loads.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <iostream>
#include <random>

#include "cuda/loop.h"
#include "cuda/sweep_cost.h"
#include "cuda/sweeper.h"

namespace {

using namespace unspool;
using namespace unspool::cuda;

/// The sweeps have a model for each exchange, and then comes that of the tiled loop.
constexpr int tiled_model = 3;

struct Trial {
  int model;
  double cost;
  Loads loads;
  std::function<void(const LayerArgs&, Workspace&)> run;
};

/// The likeliest plans of each model, and as many from the next few times that.
std::vector<Trial> trials(const RnnProblem& p, bool backward, bool fused, std::size_t most) {
  const Chip& chip = chip_of(p.device);
  std::vector<Trial> sweeps, tiles, chosen;
  if (has_sweep(p.shape()) && !p.projection) {
    const SweepSize size{backward,        narrow(width_of(p.dtype)),       narrow(p.hidden),
                         narrow(p.batch), narrow(p.layers * p.directions), fused};
    for (const SweepPlan& plan : sweep_plans(size, chip)) {
      const auto run = [=](const LayerArgs& args, Workspace& scratch) {
        run_sweep(p, backward, plan, args, scratch.take(mailbox_bytes(plan, backward, p.steps)),
                  {});
      };
      sweeps.push_back({static_cast<int>(plan.exchange), step_cost(plan, backward, chip),
                        step_loads(plan, chip), run});
    }
  }
  const TileSize size = tile_size(p, backward);
  for (const TilePlan& plan : fused ? std::vector<TilePlan>() : tile_plans(size, chip)) {
    const auto run = [=](const LayerArgs& args, Workspace& scratch) {
      run_loop(p, backward, plan, args, scratch);
    };
    tiles.push_back({tiled_model, step_cost(plan, size), step_loads(plan, size), run});
  }
  for (std::vector<Trial>* kind : {&sweeps, &tiles}) {
    std::sort(kind->begin(), kind->end(), [](auto& a, auto& b) { return a.cost < b.cost; });
    for (std::size_t i = 0; i < std::min(kind->size(), 3 * most); i += i < most / 2 ? 1 : 5)
      chosen.push_back((*kind)[i]);
  }
  return chosen;
}

class Bench {
 public:
  Bench(const RnnProblem& p, bool fused) : p_(p), workspace_(p.device, context_) {
    const Index slots = p.layers * p.directions, cells = slots * p.batch * p.hidden;
    const Index width = p.gates() * p.hidden, rows = p.steps * p.batch;
    gate_bytes_ = slots * rows * width * width_of(p.dtype);
    gates_ = draw(slots * rows * width, 1);
    args_.steps = narrow(p.steps), args_.batch = narrow(p.batch), args_.hidden = narrow(p.hidden);
    args_.directions = narrow(p.directions), args_.layers = narrow(p.layers);
    for (void** array :
         {&args_.gates, &args_.gate_gradients, &args_.recurrent_gradients, &args_.states,
          &args_.extras, &args_.projected_gradients, &args_.unprojected}) {
      *array = workspace_.take(gate_bytes_);
    }
    args_.step_sums = workspace_.take<float>(2 * (cells::most_values + 1) * cells);
    for (void*& array : ends_) array = draw(rows * p.output(), 1);
    between_ = workspace_.take(p.layers * output_bytes());
    const float bound = 1 / std::sqrt(static_cast<float>(p.hidden));
    for (Slot& slot : args_.slots) {
      LayerOf<const void*>& w = slot.weights;
      w.weight_ih = w.weight_hh = w.weight_hr = draw(width * p.hidden, bound);
      w.bias_ih = w.bias_hh = w.gate_norm_bias = w.cell_norm_bias = w.gate_norm_weight =
          w.cell_norm_weight = draw(width, 0.5);
      slot.h_out = draw(p.batch * p.hidden, 1), slot.c_out = draw(p.batch * p.hidden, 1);
      slot.batch_stride = p.output(), slot.step_stride = p.batch * p.output();
      slot.input = fused ? args_.hidden : 0;
    }
  }

  /// Nanoseconds a step, with its share of the set-up.
  double time(const Trial& trial, bool backward) {
    void *x = ends_[2 + backward], *y = nullptr;
    for (Index i = 0; i < p_.layers * p_.directions; ++i) {
      const Index layer = i / p_.directions;
      if (layer) x = y;
      y = layer + 1 < p_.layers ? advance(between_, layer * output_bytes()) : ends_[backward];
      y = advance(y, i % p_.directions * p_.state() * width_of(p_.dtype));
      args_.slots[i].source = backward ? y : x, args_.slots[i].target = backward ? x : y;
    }
    double best = HUGE_VAL;
    for (int repeat = 0; repeat < 2; ++repeat) {
      Workspace scratch = workspace_.nested();
      // The host gets ahead of the GPU during these.
      copy(args_.gates, gates_, gate_bytes_);
      fill_bytes(between_, 0xFF, p_.layers * output_bytes(), {});
      for (int i = 0; i < 4; ++i) fill_bytes(delay_, 0, delay_bytes, {});
      const auto watch = gpu::Stopwatch::start({});
      trial.run(args_, scratch);
      watch->stop();
      best = std::min(best, watch->microseconds() * 1e3 / args_.steps);
    }
    return best;
  }

  /// The forward loop's gates are the backward one's input.
  void keep_tape() { copy(gates_, args_.gates, gate_bytes_); }

  /// The state at the loop's end, of the slot that ends last.
  std::vector<float> result(bool backward) const {
    const Index size = p_.batch * p_.state(), width = width_of(p_.dtype);
    std::vector<char> bytes(size * width);
    copy(bytes.data(), args_.slots[backward ? 0 : p_.layers * p_.directions - 1].h_out,
         size * width);
    std::vector<float> values(size);
    for (Index i = 0; i < size; ++i) std::memcpy(high(&values[i]), &bytes[i * width], width);
    return values;
  }

 private:
  static constexpr Index delay_bytes = 1 << 26;

  Index output_bytes() const { return p_.steps * p_.batch * p_.output() * width_of(p_.dtype); }

  static void copy(void* to, const void* from, Index bytes) {
    gpu::check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "a copy");
  }

  /// The bytes of a float that an element has: bfloat16 is its upper half.
  char* high(float* value) const { return reinterpret_cast<char*>(value) + 4 - width_of(p_.dtype); }

  void* draw(Index size, float bound) {
    const Index width = width_of(p_.dtype), period = std::min<Index>(size, 100'003);
    std::vector<char> bytes(period * width);
    for (Index i = 0; i < period; ++i) {
      float value = std::uniform_real_distribution(-bound, bound)(generator_);
      std::memcpy(&bytes[i * width], high(&value), width);
    }
    void* array = workspace_.take(size * width);
    copy(array, bytes.data(), period * width);
    for (Index first = period; first < size; first *= 2) {
      copy(advance(array, first * width), array, std::min(first, size - first) * width);
    }
    return array;
  }

  RnnProblem p_;
  Context context_;
  Workspace workspace_;
  std::minstd_rand generator_;
  LayerArgs args_{};
  /// `ends_` are y, its gradient, x and its gradient.
  void *gates_, *between_, *ends_[4], *delay_ = workspace_.take(delay_bytes);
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

/// Otherwise the pool would give its memory back to the driver after each plan.
void keep_freed_memory() {
  cudaMemPool_t pool;
  std::uint64_t all = ~0ull;
  gpu::check(cudaDeviceGetDefaultMemPool(&pool, 0), "finding the pool");
  gpu::check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all),
             "keeping the pool");
}

}  // namespace

int main(int count, char** words) {
  const std::size_t most_plans = count > 2 ? std::stoul(words[2]) : 100;
  RnnProblem p;
  p.steps = count > 1 ? std::stoi(words[1]) : 100;
  p.device = Device::cuda();
  p.tf32 = true;
  p.epsilon = 1e-5;
  const gpu::DeviceGuard guard("time_plans", p.device);
  keep_freed_memory();
  int layer = 0, wrong = 0, bytes, stack;
  for (std::string cell;
       std::cin >> cell >> bytes >> p.hidden >> p.batch >> p.directions >> stack >> p.projection;
       ++layer) {
    for (int i = 0; i < cells::count<>; ++i) {
      if (cell == cells::shape_of(Cell{i}).name) p.cell = Cell{i};
    }
    p.dtype = bytes == 2 ? DType::bfloat16 : DType::float32;
    p.layers = std::max(stack, 1);
    Bench bench(p, stack > 0);
    for (bool backward : {false, true}) {
      std::vector<float> first;
      for (const Trial& trial : trials(p, backward, stack > 0, most_plans)) {
        const double time = bench.time(trial, backward);
        if (first.empty()) first = bench.result(backward);
        const bool right = agree(bench.result(backward), first);
        wrong += !right;
        std::cout << layer << ',' << backward << ',' << trial.model << ',' << trial.cost << ','
                  << (right ? time : -time);
        for (double load : trial.loads) std::cout << ',' << load;
        std::cout << std::endl;
      }
      bench.keep_tape();
    }
  }
  if (wrong) std::cerr << wrong << " plans disagree with the first; their times are negated\n";
  return wrong > 0;
}
