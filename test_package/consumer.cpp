// One step of an LSTM with one unit, held to the formula.

#include <unspool/attention.h>
#include <unspool/info.h>
#include <unspool/recurrent.h>

#include <cmath>
#include <iostream>

int main() {
  using namespace unspool;
  const auto view = [](float* data, Dims shape) {
    return Tensor(data, DType::float32, Device::cpu(), shape);
  };
  float x = 1, from_input[] = {0.1f, 0.2f, 0.3f, 0.4f}, from_state[4] = {}, y = 0, h = 0, c = 0;

  RnnInputs inputs;
  inputs.x = view(&x, {1, 1, 1});
  inputs.weights.resize(1);
  inputs.weights[0].weight_ih = view(from_input, {4, 1});
  inputs.weights[0].weight_hh = view(from_state, {4, 1});
  rnn_forward(inputs, {view(&y, {1, 1, 1}), view(&h, {1, 1, 1}), view(&c, {1, 1, 1})});

  const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
  const double expected = sigmoid(0.4) * std::tanh(sigmoid(0.1) * std::tanh(0.3));
  const Info found = info();
  std::cout << "unspool " << found.version << ": y = " << y << ", expected " << expected
            << "; cuDNN built " << found.cudnn.built.value_or("none") << ", loaded "
            << found.cudnn.loaded.value_or("none") << "\n";
  return std::abs(y - expected) < 1e-6 ? 0 : 1;
}
