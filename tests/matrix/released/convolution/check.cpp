// usage: check version|shapes|values|speed

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <map>
#include <random>
#include <stdexcept>

#include "convolution/convolution.h"

namespace {

using namespace convolution;

constexpr int skipped = 77;

int draw(int least, int most) {
  static const char* seed = std::getenv("CUDNN_MATRIX_SEED");
  static std::mt19937 generator(seed ? std::stoul(seed) : 0);
  return std::uniform_int_distribution(least, most)(generator);
}

/// Small integers, whose products and sums are exact even in TF32.
Tensor drawn(Shape shape) {
  Tensor tensor(shape);
  for (float& value : tensor.values) value = static_cast<float>(draw(-4, 4));
  return tensor;
}

float at(const Tensor& t, int n, int c, int h, int w) {
  return t.values[((n * t.shape[1] + c) * t.shape[2] + h) * t.shape[3] + w];
}

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

int version() {
  const std::string found = cudnn_version();
  std::cout << "cuDNN " << found << "\n";
  return 0;
}

int shapes() {
  const int height = draw(3, 99), width = draw(5, 99);
  const Shape expected{2, 8, height - 2, width - 4};
  expect(output_shape({2, 3, height, width}, {8, 3, 3, 5}) == expected, "the shape is wrong");
  return 0;
}

int values() {
  const char* lane = std::getenv("CUDNN_MATRIX_CUDNN_VERSION");
  if (!has_gpu() || (lane && !std::getenv("CUDNN_MATRIX_GPU"))) {
    std::cout << "no GPU here can run this cuDNN\n";
    return skipped;
  }
  const Tensor image = drawn({2, 3, 9, 9}), filters = drawn({4, 3, 3, 3});
  const Tensor output = convolve(image, filters);
  for (int i = 0; i < 2 * 4 * 7 * 7; ++i) {
    const int n = i / 196, k = i / 49 % 4, h = i / 7 % 7, w = i % 7;
    float sum = 0;
    for (int j = 0; j < 3 * 3 * 3; ++j) {
      const int c = j / 9, r = j / 3 % 3, s = j % 3;
      sum += at(image, n, c, h + r, w + s) * at(filters, k, c, r, s);
    }
    expect(output.values.at(i) == sum, "the values differ from those of the CPU");
  }
  std::cout << "cudnn_executed=" << cudnn_version() << "\n";
  return 0;
}

int speed() {
  constexpr int batch = 32, rounds = 20;
  const Tensor image = drawn({batch, 64, 56, 56}), filters = drawn({64, 64, 3, 3});
  convolve(image, filters);
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) convolve(image, filters);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << batch * rounds / seconds.count() << " images/s\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, int (*)()> checks{
      {"version", version}, {"shapes", shapes}, {"values", values}, {"speed", speed}};
  expect(argc == 2 && checks.count(argv[1]), "usage: check version|shapes|values|speed");
  return checks.at(argv[1])();
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
