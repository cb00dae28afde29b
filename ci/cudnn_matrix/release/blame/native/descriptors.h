// Follows what a program puts into cuDNN's descriptors, so that each call's shape is known without
// asking cuDNN. Each distinct content becomes a numbered node, a JSON object of lists of integers.
// Under a name that ends in @, they are the numbers of earlier nodes. shapes.py reads them.

#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "arguments.h"

// What one process may keep, and so write. Past it, calls are timed without their shapes.
struct Allowance {
  long bytes = 8 << 20;
  bool take(size_t count) { return (bytes -= count) >= 0; }
};

class Descriptors {
 public:
  static constexpr long kNone = -1;
  std::vector<const std::string*> nodes;

  explicit Descriptors(Allowance& allowance) : allowance_(allowance) {
    for (const std::string_view line : split(kArguments, '\n')) {
      const auto words = split(line, ' ');
      signatures_[words[0]] = {words.begin() + 1, words.end()};
    }
  }

  // The node of what a call is about to work on.
  long before(std::string_view name, const long* arguments) {
    const auto found = signatures_.find(name);
    if (found == signatures_.end() || starts(name, "cudnnSet")) return kNone;
    Fields fields;
    read(found->second, arguments, fields);
    return node_of(fields);
  }

  // Only for a call that succeeded, since its pointers are then known to be good.
  void after(std::string_view name, const long* arguments) {
    if (name == "cudnnBackendCreateDescriptor") {
      live_[*at<long>(arguments[1])] = {{"kind", {int(arguments[0])}}};
    } else if (name == "cudnnBackendSetAttribute") {
      set(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
    } else if (name == "cudnnBackendGetAttribute" && arguments[5]) {
      const long count = arguments[4] ? *at<long>(arguments[4]) : arguments[3];
      get(arguments[0], arguments[2], count < arguments[3] ? count : arguments[3], arguments[5]);
    } else if (name == "cudnnBackendDestroyDescriptor" || starts(name, "cudnnDestroy")) {
      live_.erase(arguments[0]);
    } else if (starts(name, "cudnnSet") && signatures_.count(name)) {
      Fields fields;
      live_[read(signatures_[name], arguments, fields)].swap(fields);
    }
  }

 private:
  using Fields = std::map<std::string, std::vector<long>>;
  using Words = std::vector<std::string_view>;
  // Of cudnnBackendAttributeType_t.
  enum { kDataType = 1, kBoolean = 2, kInt64 = 3, kDescriptor = 15, kText = 24 };

  template <typename T>
  static const T* at(long address) {
    return reinterpret_cast<const T*>(address);
  }

  static bool starts(std::string_view text, std::string_view prefix) {
    return text.substr(0, prefix.size()) == prefix;
  }

  static Words split(std::string_view text, char separator) {
    Words words;
    for (size_t begin = 0, end; begin < text.size(); begin = end + 1) {
      end = std::min(text.find(separator, begin), text.size());
      if (end > begin) words.push_back(text.substr(begin, end - begin));
    }
    return words;
  }

  // Returns the descriptor that is set, if one is.
  long read(const Words& words, const long* arguments, Fields& fields) {
    long subject = 0;
    int count = 0;
    for (const std::string_view word : words) {
      const long value = *arguments++;
      const size_t mark = word.find_first_of("[@");
      const std::string name(word.substr(0, mark));
      const std::string_view kind = mark == word.npos ? "" : word.substr(mark);
      if (word == "=") {
        subject = value;
      } else if (word == "#") {
        count = value;
      } else if (kind == "[]") {
        if (value) fields[name].assign(at<int>(value), at<int>(value) + std::min(count, 8));
      } else if (!kind.empty()) {
        fields[name + "@"] = {node_at(kind == "[@" && value ? *at<long>(value) : value)};
      } else if (word != "-") {
        fields[name].push_back(int(value));
      }
    }
    return subject;
  }

  void set(long descriptor, int attribute, int type, long count, long values) {
    if (!values) return;
    std::vector<long> list;
    if (type == kText) {
      const auto found = serialised_.find(digest(values, count));
      if (found != serialised_.end()) live_[descriptor]["from@"] = {found->second};
      return;
    }
    for (long i = 0; i < count; ++i) {
      if (type == kDataType) list.push_back(at<int>(values)[i]);
      if (type == kBoolean) list.push_back(at<char>(values)[i]);
      if (type == kInt64) list.push_back(at<long>(values)[i]);
      if (type == kDescriptor) list.push_back(node_at(at<long>(values)[i]));
    }
    const std::string name = std::to_string(attribute) + (type == kDescriptor ? "@" : "");
    if (!list.empty()) live_[descriptor][name] = list;
  }

  // The heuristics fill in engines, and XLA turns a plan into text and back. What comes out of a
  // descriptor is about the same work.
  void get(long descriptor, int type, long count, long values) {
    if (type == kText && allowance_.take(32)) {
      serialised_[digest(values, count)] = node_at(descriptor);
    }
    if (type != kDescriptor) return;
    const long source = node_at(descriptor);
    for (long i = 0; i < count; ++i) {
      Fields& fields = live_[at<long>(values)[i]];
      fields["from@"] = {source};
      fields["rank"] = {i};
    }
  }

  static size_t digest(long text, long size) {
    return std::hash<std::string_view>()({at<char>(text), strnlen(at<char>(text), size)});
  }

  long node_at(long descriptor) {
    const auto found = live_.find(descriptor);
    return found == live_.end() ? kNone : node_of(found->second);
  }

  long node_of(const Fields& fields) {
    std::string text;
    for (const auto& [name, values] : fields) {
      text += (text.empty() ? "\"" : ",\"") + name + "\":[";
      for (const long& value : values)
        text += (&value == &values[0] ? "" : ",") + std::to_string(value);
      text += "]";
    }
    if (const auto found = numbers_.find(text); found != numbers_.end()) return found->second;
    if (!allowance_.take(text.size() + 4)) return kNone;
    nodes.push_back(&numbers_.emplace(text, nodes.size()).first->first);
    return nodes.size() - 1;
  }

  Allowance& allowance_;
  std::unordered_map<std::string_view, Words> signatures_;
  std::unordered_map<long, Fields> live_;
  std::unordered_map<std::string, long> numbers_;
  std::unordered_map<size_t, long> serialised_;
};
