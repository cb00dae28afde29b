#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "expect.h"
#include "unspool/attention.h"
#include "unspool/info.h"
#include "unspool/recurrent.h"

using namespace unspool;

namespace {

struct Array {
  explicit Array(Dims shape) : shape(shape) {
    static std::mt19937 generator(1);
    std::size_t size = 1;
    for (auto length : shape) size *= static_cast<std::size_t>(length);
    for (std::size_t i = 0; i < size; ++i) {
      values.push_back(std::uniform_real_distribution(-1.0, 1.0)(generator));
    }
  }
  Tensor view() { return {values.data(), DType::float64, Device::cpu(), shape}; }

  Dims shape;
  std::vector<double> values;
};

bool near(double a, double b) { return std::abs(a - b) < 1e-7; }

/// Two steps of an LSTM with one unit.
struct Lstm {
  Array x{{2, 1, 1}}, w_ih{{4, 1}}, w_hh{{4, 1}}, y{{2, 1, 1}}, h{{1, 1, 1}}, c{{1, 1, 1}};
  RnnInputs in;
  RnnResults<Tensor> out{y.view(), h.view(), c.view()};

  Lstm() {
    in.x = x.view();
    in.weights = {{w_ih.view(), w_hh.view(), {}, {}, {}}};
  }

  double by_hand() const {
    double state = 0, cell = 0;
    for (double input : x.values) {
      const auto sum = [&](int g) { return w_ih.values[g] * input + w_hh.values[g] * state; };
      const auto gate = [&](int g) { return 1 / (1 + std::exp(-sum(g))); };
      cell = gate(1) * cell + gate(0) * std::tanh(sum(2));
      state = gate(3) * std::tanh(cell);
    }
    return state;
  }
};

void lstm_runs_both_passes_on_packed_weights() {
  Lstm net;
  Array buffer({packed_size(net.in.weights)}), dx(net.x.shape), dh({1, 1, 1});
  net.in.weights = pack(net.in.weights, buffer.view());
  EXPECT(rnn_shapes(net.in).y == net.y.shape);
  Tape tape;
  rnn_forward(net.in, net.out, {}, &tape);
  EXPECT(near(net.h.values[0], net.by_hand()) && last_engine() == "cpu");

  RnnInputs other = net.in;
  other.lengths = std::vector<std::int64_t>{1};
  const auto backward = [&](const RnnInputs& in) {
    rnn_backward(in, net.y.view(), {{}, dh.view(), {}}, {dx.view(), {}, {}, {}}, tape);
  };
  EXPECT(throws<InvalidArgument>("recorded for other arguments", [&] { backward(other); }));
  backward(net.in);
  EXPECT(throws<InvalidArgument>("the tape is empty", [&] { backward(net.in); }));
  const double before = net.by_hand();
  net.x.values[0] += 1e-7;
  EXPECT(near(dx.values[0], dh.values[0] * (net.by_hand() - before) / 1e-7));
}

void a_plain_tape_may_move_and_serves_again() {
  Lstm net;
  const auto size = rnn_tape_size({Cell::lstm, DType::float64, 1}).of(2);
  Array bytes({size / 8 + 1}), dx(net.x.shape), dh({1, 1, 1});
  Tape tape = plain_tape(bytes.values.data(), static_cast<std::size_t>(size));
  rnn_forward(net.in, net.out, {}, &tape);
  std::vector<double> moved = std::exchange(bytes.values, {});
  Lstm nudged = net;
  nudged.x.values[0] += 1e-7;
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<double> copy = moved;
    tape = plain_tape(copy.data(), static_cast<std::size_t>(size));
    rnn_backward(net.in, net.y.view(), {{}, dh.view(), {}}, {dx.view(), {}, {}, {}}, tape);
    EXPECT(near(dx.values[0], dh.values[0] * (nudged.by_hand() - net.by_hand()) / 1e-7));
    moved = copy;
  }
}

void a_reset_forgets_the_steps_before_it() {
  Lstm net;
  const bool marks[] = {false, true};
  net.in.resets = {marks, DType::boolean, Device::cpu(), {2, 1}};
  rnn_forward(net.in, net.out);
  net.x.values[0] = 0;  // With no bias, this leaves the state at zero.
  EXPECT(near(net.h.values[0], net.by_hand()));
  net.in.resets.device = Device::cuda();
  EXPECT(throws<InvalidArgument>("resets is on cuda:0", [&] { rnn_forward(net.in, net.out); }));
}

void bad_views_are_refused() {
  Lstm net;
  const auto run = [&] { rnn_forward(net.in, net.out); };
  net.out.y = net.x.view();
  EXPECT(throws<InvalidArgument>("lstm: y overlaps x", run));
  net.out.y.strides[0] = 2;
  EXPECT(throws<InvalidArgument>("must be row-major", run));
  net.out.y.data = nullptr;
  EXPECT(throws<InvalidArgument>("null pointer", run));
  net.out.y = {};
  EXPECT(throws<InvalidArgument>("y is missing", run));
  net.in.x.shape[0] = -2;
  EXPECT(throws<InvalidArgument>("negative shape", run));
}

void memory_comes_from_the_callers_allocator_and_goes_back() {
  Lstm net;
  int held = 0, served = 0;
  Context context;
  context.allocator = [&](std::size_t bytes) {
    ++held, ++served;
    return std::shared_ptr<void>(std::malloc(bytes), [&](void* p) { --held, std::free(p); });
  };
  Tape tape;
  rnn_forward(net.in, net.out, context, &tape);
  EXPECT(served > 1 && held == 1);
  tape = {};
  EXPECT(held == 0);
  context.allocator = [](std::size_t) { return nullptr; };
  EXPECT(throws<OutOfMemory>("could not allocate", [&] { rnn_forward(net.in, net.out, context); }));
}

void attention_weighs_the_visible_values() {
  Array q({1, 1, 2, 1}), k(q.shape), v(q.shape), out(q.shape);
  AttentionInputs in;
  in.q = q.view(), in.k = k.view(), in.v = v.view(), in.causal = true;
  attention_forward(in, out.view());
  const double a = std::exp(q.values[1] * k.values[0]), b = std::exp(q.values[1] * k.values[1]);
  EXPECT(near(out.values[0], v.values[0]));
  EXPECT(near(out.values[1], (a * v.values[0] + b * v.values[1]) / (a + b)));

  Tensor target = out.view();
  target.strides[2] = 0;
  EXPECT(throws<InvalidArgument>("must not overlap", [&] { attention_forward(in, target); }));
  target = out.view();
  in.q.device = in.k.device = in.v.device = target.device = Device::cuda(99);
  EXPECT(throws<Error>("the data is on cuda:99, but", [&] { attention_forward(in, target); }));
}

}  // namespace

int main() {
  lstm_runs_both_passes_on_packed_weights();
  a_plain_tape_may_move_and_serves_again();
  a_reset_forgets_the_steps_before_it();
  bad_views_are_refused();
  memory_comes_from_the_callers_allocator_and_goes_back();
  attention_weighs_the_visible_values();
  EXPECT(info().engines.at(0).name == "cpu" && !info().engines.at(0).unavailable);
  return failures;
}
