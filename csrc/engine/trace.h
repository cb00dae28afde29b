// With UNSPOOL_TRACE_DIR set, a process leaves unspool-PID.json there: a Chrome trace with the
// time of each cuDNN call and kernel. Without it, a span costs one test of a flag.
#pragma once

#include <memory>
#include <string_view>

#include "engine/attention.h"
#include "engine/recurrent.h"

namespace unspool {

std::string shape_of(const RnnProblem& problem);
std::string shape_of(const AttentionProblem& problem);

/// Times the work that is done, or queued on the stream, while it lives. Spans do not nest.
class Span {
 public:
  template <class Problem>
  Span(std::string_view name, std::string_view engine, std::string_view algorithm,
       const Problem& problem, Stream stream) {
    if (is_on()) begin(name, engine, algorithm, shape_of(problem), problem.device, stream);
  }
  ~Span() {
    if (event_) end();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  struct Event;

 private:
  static bool is_on();
  void begin(std::string_view name, std::string_view engine, std::string_view algorithm,
             const std::string& shape, Device device, Stream stream);
  void end() noexcept;

  std::shared_ptr<Event> event_;
};

/// Keeps this thread's spans out of the trace while it lives.
class Untraced {
 public:
  Untraced();
  ~Untraced();
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;
};

}  // namespace unspool
