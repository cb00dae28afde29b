#include "engine/trace.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <exception>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <utility>

#include "gpu/device.h"

namespace unspool {

/// Times are in microseconds.
struct Span::Event {
  std::string fields;
  Index track;
  double start, host_duration = 0;
  std::unique_ptr<gpu::Stopwatch> stopwatch = nullptr;
  int exceptions = std::uncaught_exceptions();
};

namespace {

thread_local bool muted = false;

const char* const folder = [] {
  const char* named = std::getenv("UNSPOOL_TRACE_DIR");
  return named && *named ? named : nullptr;
}();

double now() {
  const auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(elapsed).count();
}

/// Writes events as the GPU finishes them, under a name that becomes the trace's only at exit.
class Trace {
 public:
  static Trace& instance() {
    static Trace& trace = *new Trace;
    return trace;
  }

  void add(std::shared_ptr<Span::Event> event) {
    if (getpid() != process_) return;  // A forked child shares the parent's file.
    const std::lock_guard lock(mutex_);
    pending_.push_back(std::move(event));
    while (!pending_.empty() && (!pending_[0]->stopwatch || pending_[0]->stopwatch->is_done())) {
      write_oldest();
    }
  }

  void finish() {
    if (getpid() != process_) return;
    const std::lock_guard lock(mutex_);
    if (!file_.is_open()) return;
    while (!pending_.empty()) write_oldest();
    file_ << "\n]}\n";
    file_.close();
    if (file_) std::rename((path_ + ".part").c_str(), path_.c_str());
  }

 private:
  Trace() : path_(std::filesystem::absolute(folder) / text("unspool-", process_, ".json")) {
    std::error_code shown_below;
    std::filesystem::create_directories(folder, shown_below);
    file_.open(path_ + ".part");
    if (!file_) throw Error(text("UNSPOOL_TRACE_DIR is ", folder, ", which cannot be written to"));
    file_ << "{\"traceEvents\": [" << std::flush;
    std::atexit([] { instance().finish(); });
  }

  /// An event starts when the host queued it, or when the one before it on its track ended.
  void write_oldest() {
    const Span::Event& event = *pending_.front();
    const double duration = event.stopwatch ? event.stopwatch->microseconds() : event.host_duration;
    if (duration >= 0) {
      double& free_from = track_ends_[event.track];
      const double start = std::max(event.start, free_from);
      free_from = start + duration;
      file_ << std::exchange(separator_, ",") << "\n{\"ph\": \"X\", \"pid\": " << process_
            << ", \"tid\": " << event.track << std::fixed << ", \"ts\": " << start
            << ", \"dur\": " << duration << ", " << event.fields << "}" << std::flush;
    }
    pending_.pop_front();
  }

  const pid_t process_ = getpid();
  const std::string path_;
  std::mutex mutex_;
  std::ofstream file_;
  const char* separator_ = "";
  std::deque<std::shared_ptr<Span::Event>> pending_;
  std::map<Index, double> track_ends_;
};

}  // namespace

std::string shape_of(const RnnProblem& p) {
  return text(p.shape().name, " ", p.dtype, " steps=", p.steps, " batch=", p.batch,
              " input=", p.input, " hidden=", p.hidden, " layers=", p.layers,
              p.projection ? text(" projection=", p.projection) : "",
              p.directions == 2 ? " bidirectional" : "", p.ragged() ? " ragged" : "",
              p.training ? " training" : "");
}

std::string shape_of(const AttentionProblem& p) {
  return text("attention ", p.dtype, " batch=", p.batch, " heads=", p.heads, " queries=", p.queries,
              " keys=", p.keys, " size=", p.size, p.right == 0 ? " causal" : "",
              p.masked() ? " masked" : "", p.ragged() ? " ragged" : "",
              p.training ? " training" : "");
}

bool Span::is_on() { return folder && !muted; }

void Span::begin(std::string_view name, std::string_view engine, std::string_view algorithm,
                 const std::string& shape, Device device, Stream stream) {
  if (device.is_cuda() && gpu::is_capturing(stream)) return;
  Trace::instance();
  // All of these are the library's own words, so none needs escaping.
  std::string fields =
      text("\"name\": \"", name, "\", \"cat\": \"", engine, "\", \"args\": {\"shape\": \"", shape,
           "\", \"algorithm\": \"", algorithm, "\"}");
  const Index track = device.is_cuda() ? reinterpret_cast<Index>(stream.handle()) : gettid();
  auto event = std::make_shared<Event>(Event{std::move(fields), track, now()});
  if (device.is_cuda()) {
    event->stopwatch = gpu::Stopwatch::start(stream);
    // Registered after CUDA's own handler, so that it runs while the GPU can still be asked.
    [[maybe_unused]] static const int once = std::atexit([] { Trace::instance().finish(); });
  }
  event_ = std::move(event);
}

void Span::end() noexcept {
  if (std::uncaught_exceptions() > event_->exceptions) return;
  event_->host_duration = now() - event_->start;
  if (event_->stopwatch) event_->stopwatch->stop();
  Trace::instance().add(std::move(event_));
}

Untraced::Untraced() { muted = true; }
Untraced::~Untraced() { muted = false; }

}  // namespace unspool
