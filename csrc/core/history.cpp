#include "core/history.h"

#include <algorithm>

namespace unspool {
namespace {

/// The share of its estimate that a candidate is hoped to take.
constexpr double optimism = 0.8;
/// A trial runs each side about so many times, and for at least so many seconds in all.
constexpr double trial_runs = 5, shortest_trial = 0.01;

std::vector<int> joined(std::vector<int> first, const std::vector<int>& rest) {
  for (int each : rest) {
    if (!std::count(first.begin(), first.end(), each)) first.push_back(each);
  }
  return first;
}

}  // namespace

std::vector<int> History::credit(int in_use, const std::vector<Estimate>& estimates) {
  const std::lock_guard lock(mutex_);
  std::vector<int> repaid;
  for (int other = 0; other < static_cast<int>(accounts_.size()); ++other) {
    Account& account = accounts_[other];
    const double hoped = optimism * estimates[other].seconds;
    if (other == in_use || account.timed || hoped >= estimates[in_use].seconds) continue;
    const double trial = trial_runs * (estimates[in_use].seconds + estimates[other].seconds);
    account.credit += estimates[in_use].seconds - hoped;
    if (account.credit < estimates[other].setup + std::max(trial, shortest_trial)) continue;
    account.credit = 0;
    repaid.push_back(other);
  }
  return repaid;
}

std::vector<int> History::untimed() const {
  const std::lock_guard lock(mutex_);
  std::vector<int> found;
  for (int each = 0; each < static_cast<int>(accounts_.size()); ++each) {
    if (!accounts_[each].timed) found.push_back(each);
  }
  return found;
}

void History::record(const std::vector<int>& field, const std::vector<int>& ranking) {
  const std::lock_guard lock(mutex_);
  for (int each : field) {
    accounts_[each].timed = true;
    ranking_.erase(std::remove(ranking_.begin(), ranking_.end(), each), ranking_.end());
  }
  ranking_ = joined(ranking, ranking_);
}

std::vector<int> History::order(const std::vector<int>& others) const {
  const std::lock_guard lock(mutex_);
  return joined(ranking_, others);
}

}  // namespace unspool
