// The tuner against a made-up clock, and the cache that holds its results.
#include <set>

#include "base/cache.h"
#include "core/tuner.h"
#include "expect.h"

using namespace unspool;

namespace {

void ranks_and_cuts_short() {
  // Candidate 1 cannot run, 2 is hopeless, and 3 has a slow first call and a slow probe, but wins.
  const double probe[] = {1e-4, 0, 1e-2, 2e-4}, whole[] = {3e-3, 0, 1, 2e-3};
  std::set<int> started, ran_whole;
  const auto time = [&](int candidate, Extent extent, int) -> std::optional<double> {
    if (candidate == 1) return {};
    if (started.insert(candidate).second && candidate == 3) return 5.0;
    if (extent == Extent::probe) return probe[candidate];
    ran_whole.insert(candidate);
    return whole[candidate];
  };
  EXPECT(rank_by_time(4, true, time) == std::vector{3, 0, 2});
  EXPECT(ran_whole == std::set{0, 3});
  EXPECT(rank_by_time(2, false, [](int, Extent, int) { return std::nullopt; }).empty());
}

void cache_is_bounded() {
  Cache<int> cache(2);
  const auto put = [&](int n) { return cache.get({n}, [n] { return std::make_shared<int>(n); }); };
  const auto first = put(1), second = put(2);
  EXPECT(put(1) == first);
  put(3);
  EXPECT(cache.find({1}) && !cache.find({2}) && cache.find({3}) && *second == 2);
}

}  // namespace

int main() {
  ranks_and_cuts_short();
  cache_is_bounded();
  return failures;
}
