// Dropout as a pure function of seed and position, so that the CPU, the GPU and the backward pass
// agree on the mask without storing it.
#pragma once

#include <cstdint>

#include "base/anywhere.h"
#include "unspool/context.h"

namespace unspool {

/// The output function of SplitMix64.
UNSPOOL_ANYWHERE inline std::uint64_t scramble(std::uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
  return z ^ (z >> 31);
}

struct DropoutMask {
  std::uint64_t key = 0;
  std::uint64_t threshold = 0;
  /// The factor on what is kept.
  double gain = 1;
  /// A kernel must ask for the mask that is `seeded` from there.
  const std::uint64_t* seed_address = nullptr;

  DropoutMask() = default;
  explicit DropoutMask(Dropout dropout)
      : key(scramble(dropout.seed)),
        threshold(static_cast<std::uint64_t>(dropout.probability * 0x1p32)),
        gain(dropout.probability < 1 ? 1 / (1 - dropout.probability) : 0),
        seed_address(dropout.seed_address) {}

  UNSPOOL_ANYWHERE DropoutMask seeded() const {
    DropoutMask mask = *this;
    if (seed_address) mask.key = scramble(*seed_address);
    return mask;
  }

  UNSPOOL_ANYWHERE bool active() const { return threshold != 0; }

  UNSPOOL_ANYWHERE bool keeps(std::int64_t position) const {
    const auto step = static_cast<std::uint64_t>(position) + 1;
    return scramble(key + step * 0x9E3779B97F4A7C15u) >> 32 >= threshold;
  }
};

}  // namespace unspool
