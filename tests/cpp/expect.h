// Assertions that go on after a failure. `main` returns `failures`.
#pragma once

#include <iostream>
#include <string>

inline int failures = 0;

inline void expect(bool holds, const char* claim, int line) {
  if (holds) return;
  failures = 1;
  std::cerr << "line " << line << " does not hold: " << claim << '\n';
}

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

template <class Error, class Call>
bool throws(const char* mention, Call call) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string(error.what()).find(mention) != std::string::npos) return true;
    std::cerr << "thrown: " << error.what() << '\n';
  }
  return false;
}
