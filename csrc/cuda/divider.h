// Division by a number that is known before the launch. A GPU's own takes some thirty instructions.
#pragma once

#include <cstdint>

#include "base/anywhere.h"

namespace unspool::cuda {

/// Stands for a positive `int`, and divides those that are not negative with a product and a shift.
class Divider {
 public:
  UNSPOOL_ANYWHERE constexpr Divider(int value = 1) : value_(value) {
    while ((std::uint64_t{1} << (shift_ - 31)) < static_cast<unsigned>(value)) ++shift_;
    factor_ = static_cast<unsigned>(((std::uint64_t{1} << shift_) - 1) / value + 1);
  }

  UNSPOOL_ANYWHERE constexpr operator int() const { return value_; }

  UNSPOOL_ANYWHERE friend constexpr int operator/(int number, const Divider& by) {
    return static_cast<int>(std::uint64_t{by.factor_} * static_cast<unsigned>(number) >> by.shift_);
  }

  UNSPOOL_ANYWHERE friend constexpr int operator%(int number, const Divider& by) {
    return number - number / by * by.value_;
  }

 private:
  int value_, shift_ = 31;
  unsigned factor_ = 0;
};

}  // namespace unspool::cuda
