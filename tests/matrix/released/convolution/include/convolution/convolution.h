#pragma once

#include <array>
#include <string>
#include <vector>

namespace convolution {

/// [batch, channels, height, width], or for filters [outputs, channels, height, width].
using Shape = std::array<int, 4>;

struct Tensor {
  explicit Tensor(Shape shape) : shape(shape), values(shape[0] * shape[1] * shape[2] * shape[3]) {}
  Shape shape;
  std::vector<float> values;
};

/// The cuDNN in use, such as "9.10.2". Throws if it cannot serve this build.
std::string cudnn_version();

bool has_gpu();

/// Needs no GPU. Throws if the shapes do not fit together.
Shape output_shape(Shape image, Shape filters);

/// Cross-correlation with stride 1 and no padding, on the GPU.
Tensor convolve(const Tensor& image, const Tensor& filters);

}  // namespace convolution
