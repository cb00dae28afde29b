// A cuDNN release. It includes nothing of cuDNN.
#pragma once

#include <cstddef>
#include <ostream>
#include <tuple>

namespace unspool::cudnn {

struct Release {
  int major = 0, minor = 0, patch = 0;

  /// From `CUDNN_VERSION` or `cudnnGetVersion()`. The major counts 1,000 up to 8, then 10,000.
  static constexpr Release decode(std::size_t number) {
    const int value = static_cast<int>(number), unit = value < 90000 ? 1000 : 10000;
    return {value / unit, value % unit / 100, value % 100};
  }

  /// NVIDIA's rule: the same major, and a minor at least that of the headers.
  constexpr bool serves(Release built) const {
    return major == built.major && minor >= built.minor;
  }

  constexpr auto tied() const { return std::tie(major, minor, patch); }
  friend constexpr bool operator<(Release a, Release b) { return a.tied() < b.tied(); }
  friend constexpr bool operator>=(Release a, Release b) { return !(a < b); }
  friend constexpr bool operator==(Release a, Release b) { return a.tied() == b.tied(); }
  friend constexpr bool operator!=(Release a, Release b) { return !(a == b); }
  friend std::ostream& operator<<(std::ostream& out, Release r) {
    return out << r.major << '.' << r.minor << '.' << r.patch;
  }
};

}  // namespace unspool::cudnn
