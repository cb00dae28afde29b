// What is known of a family of problems: the results of timing, and whom it would pay to time.
//
// Nobody knows how often a problem will come back. So each call credits each untimed candidate with
// the time that it might have saved, and it is timed once that covers its set-up and its trial.
// Tuning then never costs much more than has already been lost without it.
#pragma once

#include <mutex>
#include <vector>

#include "engine/engine.h"

namespace unspool {

class History {
 public:
  explicit History(std::size_t candidates) : accounts_(candidates) {}

  /// Counts a call on `in_use`. Returns the candidates that are now repaid, and takes their credit.
  std::vector<int> credit(int in_use, const std::vector<Estimate>& estimates);

  std::vector<int> untimed() const;

  /// `ranking` has those of `field` that could run, the fastest first.
  void record(const std::vector<int>& field, const std::vector<int>& ranking);

  /// Those that were timed and could run, the fastest first, and then the rest of `others`.
  std::vector<int> order(const std::vector<int>& others) const;

 private:
  struct Account {
    double credit = 0;
    bool timed = false;
  };

  mutable std::mutex mutex_;
  std::vector<Account> accounts_;
  std::vector<int> ranking_;
};

}  // namespace unspool
