// A bounded map for plans and tuning results, safe from several threads.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace unspool {

using Key = std::vector<std::int64_t>;

template <class... Fields>
Key key_of(Fields... fields) {
  return {static_cast<std::int64_t>(fields)...};
}

/// Drops the entry used longest ago. A value lives on while a caller holds it.
template <class Value>
class Cache {
 public:
  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<Value> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  /// `make` runs outside the lock, so a slow plan holds up no other thread.
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, Make make) {
    if (auto value = find(key)) return value;
    std::shared_ptr<Value> value = make();
    const std::lock_guard lock(mutex_);
    if (const auto rival = index_.find(key); rival != index_.end()) return rival->second->second;
    entries_.emplace_front(key, value);
    index_[key] = entries_.begin();
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<Value>>>;
  std::size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::map<Key, typename Entries::iterator> index_;
};

}  // namespace unspool
