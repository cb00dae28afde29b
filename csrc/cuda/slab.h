// Arrays in one allocation, since each costs the host as much as a launch.
#pragma once

#include <utility>
#include <vector>

#include "base/views.h"

namespace unspool::cuda {

class Slab {
 public:
  static constexpr Index alignment = 256;

  /// `place` will set `array`, unless it has no bytes.
  void add(void*& array, Index bytes) {
    if (bytes) arrays_.emplace_back(&array, size_);
    size_ += round_up(bytes, alignment);
  }

  Index size() const { return size_; }

  void place(void* memory) const {
    for (const auto& [array, offset] : arrays_) *array = advance(memory, offset);
  }

 private:
  std::vector<std::pair<void**, Index>> arrays_;
  Index size_ = 0;
};

}  // namespace unspool::cuda
