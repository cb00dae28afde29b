// Adds up, for each cuDNN function and shape, the host's time within it and the kernels that it
// launched. The hooks tell it of each call. CUDA's driver loads it too, by CUDA_INJECTION64_PATH,
// and CUPTI then tells it of each launch, on the thread that makes it, and later of its time.
//
// Only sums are kept, so a long run takes no more room than a short one. They are written to one
// file for each process: at its end, and meanwhile, in case it is killed. records.py reads it.

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "cupti.h"
#include "descriptors.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// All times are in nanoseconds. A launch that takes longer than this waits for room in the queue.
constexpr long kLongestLaunch = 50'000, kUsualLaunch = 5'000;
constexpr long kWritingPause = 200'000'000;
constexpr size_t kBuffer = 1 << 20, kOwners = 1 << 20;

struct Kernel {
  long launches = 0, time = 0;
};

struct Sums {
  long calls = 0, first = 0, host = 0, gpu = 0, latest = 0;
  // A call that only prepares work is a one-time cost if the next work is new.
  long undecided = 0;
  std::map<std::string, Kernel, std::less<>> kernels;
};

struct Recorder {
  std::mutex lock;
  Allowance allowance;
  Descriptors descriptors{allowance};
  std::map<std::pair<std::string_view, long>, Sums> sums;
  // What is launched outside cuDNN's calls, directly or as a CUDA graph.
  Sums *outside = &sums[{"", -1}], *graphs = &sums[{"cudaGraphLaunch", -1}];
  // The wall time that leads up to and includes each repeated call that does work.
  long repeating = 0, last_work = 0;
  std::vector<Sums*> undecided;
  std::atomic<long> launches{0};
  std::string fault;
  bool changed = false, has_writer = false;
  pid_t process = getpid();
  long born = 0;

  // Held from CUPTI's flush to the end of the writing.
  std::atomic<bool> writing{false};
  std::atomic<bool> ended{false}, has_cupti{false};
  cupti::Functions api{};
};

// Who made each of the latest launches, by CUPTI's number for it.
struct Owner {
  std::atomic<uint32_t> correlation;
  std::atomic<Sums*> sums;
} owners[kOwners];

struct Thread {
  int depth, cuda_depth;
  Sums* call;
  bool is_first, is_work;
  long start, waited, cuda_start;
};
thread_local Thread thread;

long now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void pause_for(long time) {
  const timespec span{time / 1'000'000'000, time % 1'000'000'000};
  nanosleep(&span, nullptr);
}

Recorder& recorder();

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char each : text) result += each < ' ' || each == '"' || each == '\\' ? '?' : each;
  return result + '"';
}

std::string demangled(const std::string& name) {
  char* text = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  const std::string result = text && name[0] == '_' ? text : name;
  free(text);
  return result.substr(0, 300);
}

void print(FILE* file, const Recorder& r) {
  fprintf(file, R"({"format":1,"ended":%s,"full":%s,"cupti":%s,"fault":%s,)",
          r.ended ? "true" : "false", r.allowance.bytes < 0 ? "true" : "false",
          r.has_cupti ? "true" : "false", quoted(r.fault).c_str());
  fprintf(file, R"("launches":%ld,"repeating":%ld,"nodes":[)", r.launches.load(), r.repeating);
  int count = 0;
  for (const auto* node : r.descriptors.nodes)
    fprintf(file, "%s\n{%s}", count++ ? "," : "", node->c_str());
  fputs("],\n\"calls\":[", file);
  count = 0;
  for (const auto& [key, sums] : r.sums) {
    fprintf(file, "%s\n{\"name\":%s,\"node\":%ld,", count++ ? "," : "", quoted(key.first).c_str(),
            key.second);
    // What follows the last work is done once. Where there is no work, nothing tells.
    const long last = r.last_work ? sums.undecided : 0;
    fprintf(file, R"("calls":%ld,"first":%ld,"host":%ld,"gpu":%ld,"latest":%ld,"kernels":[)",
            sums.calls, sums.first + last, sums.host + sums.undecided - last, sums.gpu,
            sums.latest);
    int kernels = 0;
    for (const auto& [name, kernel] : sums.kernels) {
      fprintf(file, "%s[%s,%ld,%ld]", kernels++ ? "," : "", quoted(demangled(name)).c_str(),
              kernel.launches, kernel.time);
    }
    fputs("]}", file);
  }
  fputs("]}\n", file);
}

// Gives up after a second, since the thread that ends the process may be in a signal handler.
template <typename Try>
bool patiently(Try attempt) {
  for (int tries = 0; tries < 1000; ++tries, pause_for(1'000'000)) {
    if (attempt()) return true;
  }
  return false;
}

void write_out(bool is_last) {
  Recorder& r = recorder();
  const char* folder = getenv("CUDNN_MATRIX_RECORDS");
  // A child of vfork shares this memory.
  if (!folder || r.process != getpid() || !patiently([&] { return !r.writing.exchange(true); })) {
    return;
  }
  if (r.has_cupti && !r.ended) r.api.cuptiActivityFlushAll(is_last ? cupti::kFlushForced : 0);
  if (patiently([&] { return r.lock.try_lock(); })) {
    const std::string path =
        folder + ("/" + std::to_string(r.process)) + "-" + std::to_string(r.born);
    if (is_last) r.ended = true;
    if (FILE* file = r.has_writer && (r.changed || is_last) ? fopen(path.c_str(), "we") : nullptr) {
      print(file, r);
      if (!fclose(file)) rename(path.c_str(), (path + ".json").c_str());
    }
    r.changed = false;
    r.lock.unlock();
  }
  r.writing = false;
}

void* keep_writing(void*) {
  for (long pause = kWritingPause; pause_for(pause), !recorder().ended;) {
    const long start = now();
    write_out(false);
    pause = std::max(kWritingPause, 20 * (now() - start));
  }
  return nullptr;
}

// With the lock held.
void note_change(Recorder& r) {
  r.changed = true;
  if (r.has_writer) return;
  r.has_writer = true;
  r.born = now();
  // The program's signals are for its own threads.
  sigset_t all, former;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  pthread_t writer;
  if (!pthread_create(&writer, nullptr, keep_writing, nullptr)) pthread_detach(writer);
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

// A forked child keeps the descriptors, and starts its own sums.
void start_over() {
  Recorder& r = recorder();
  for (auto& each : r.sums) each.second = {};
  r.launches = r.repeating = r.last_work = 0;
  r.undecided.clear();
  r.writing = r.has_cupti = r.has_writer = r.changed = false;
  r.process = getpid();
  r.lock.unlock();
}

// Never destroyed, since other threads go on while the process ends.
Recorder& recorder() {
  static Recorder* const one = [] {
    atexit([] { write_out(true); });
    pthread_atfork([] { recorder().lock.lock(); }, [] { recorder().lock.unlock(); }, start_over);
    return new Recorder;
  }();
  return *one;
}

void on_cuda_call(void*, int, uint32_t, const cupti::Callback* data) {
  const auto is = [data](const char* word) {
    return data->function && strstr(data->function, word);
  };
  const bool launches = is("Launch") && !is("HostFunc"), moves = is("Memcpy") || is("Memset");
  if (!(launches || moves || is("Synchronize") || is("Free"))) return;
  Thread& t = thread;
  // The runtime calls the driver, and CUPTI tells of both.
  if (data->site == cupti::kEnter) {
    Recorder& r = recorder();
    Owner& owner = owners[data->correlation % kOwners];
    owner.sums = t.depth ? t.call : is("GraphLaunch") ? r.graphs : r.outside;
    owner.correlation = data->correlation;
    if (!t.cuda_depth++) t.cuda_start = now(), r.launches += launches;
  } else if (t.cuda_depth && !--t.cuda_depth && t.depth && !(launches && t.is_first)) {
    // A call that waits for the GPU is not to blame for that. A first launch loads its kernel.
    if (const long time = now() - t.cuda_start; time > kLongestLaunch) {
      t.waited += time - kUsualLaunch;
    }
  }
}

void on_request(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(malloc(kBuffer));
  *size = *buffer ? kBuffer : 0;
  *most_records = 0;
}

void on_complete(void*, uint32_t, uint8_t* buffer, size_t, size_t used) {
  Recorder& r = recorder();
  std::vector<const cupti::Activity*> records;
  for (cupti::Activity* each = nullptr;
       used && !r.api.cuptiActivityGetNextRecord(buffer, used, &each);) {
    const bool is_ours = each->kind == cupti::kConcurrentKernel || each->kind == cupti::kMemcpy ||
                         each->kind == cupti::kMemset;
    if (is_ours && each->start && each->end > each->start) records.push_back(each);
  }
  std::sort(records.begin(), records.end(), [](auto* a, auto* b) { return a->start < b->start; });
  // A recurrent call runs kernels side by side, on several streams. Such time counts once.
  std::unordered_map<Sums*, uint64_t> busy_until;
  const std::lock_guard<std::mutex> guard(r.lock);
  for (const cupti::Activity* each : records) {
    const char* name = each->kind == cupti::kMemcpy ? "memcpy" : "memset";
    uint32_t correlation = reinterpret_cast<const cupti::Transfer*>(each)->correlation;
    if (each->kind == cupti::kConcurrentKernel) {
      const auto* kernel = reinterpret_cast<const cupti::Kernel*>(each);
      name = kernel->name ? kernel->name : "kernel";
      correlation = kernel->correlation;
    }
    const Owner& owner = owners[correlation % kOwners];
    Sums* sums = owner.correlation == correlation && owner.sums ? owner.sums.load() : r.outside;
    uint64_t& until = busy_until[sums];
    if (each->end > until) sums->gpu += each->end - std::max(each->start, until);
    until = std::max(until, each->end);
    auto found = sums->kernels.find(name);
    if (found == sums->kernels.end()) {
      if (!r.allowance.take(350)) continue;
      found = sums->kernels.emplace(name, Kernel{}).first;
    }
    found->second.launches += 1;
    found->second.time += each->end - each->start;
  }
  if (!records.empty()) note_change(r);
  free(buffer);
}

// The program's own CUPTI if it has one, since two in a process do not work.
void* open_cupti() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* each, size_t, void* found) {
        if (!strstr(each->dlpi_name, "/libcupti")) return 0;
        *static_cast<std::string*>(found) = each->dlpi_name;
        return 1;
      },
      &path);
  const char* offered = getenv("CUDNN_MATRIX_CUPTI");
  if (path.empty() && offered) path = offered;
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW);
}

// Returns what went wrong, if anything did.
std::string start_cupti(cupti::Functions& api) {
  dlerror();
  void* library = open_cupti();
  if (!library) {
    const char* why = dlerror();
    return why ? std::string("CUPTI does not load: ") + why : "no CUPTI was found";
  }
#define FIND(name)                                                               \
  if (!(api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name)))) \
  return "CUPTI lacks " #name
  FIND(cuptiSubscribe);
  FIND(cuptiEnableDomain);
  FIND(cuptiActivityRegisterCallbacks);
  FIND(cuptiActivityEnable);
  FIND(cuptiActivityGetNextRecord);
  FIND(cuptiActivityFlushAll);
  FIND(cuptiGetResultString);
  void* subscriber = nullptr;
  int status = api.cuptiSubscribe(&subscriber, on_cuda_call, nullptr);
  if (status == cupti::kTaken) return "CUPTI is taken by another profiler";
  for (const auto domain : {cupti::kDriver, cupti::kRuntime}) {
    if (!status) status = api.cuptiEnableDomain(1, subscriber, domain);
  }
  if (!status) status = api.cuptiActivityRegisterCallbacks(on_request, on_complete);
  for (const auto kind : {cupti::kConcurrentKernel, cupti::kMemcpy, cupti::kMemset}) {
    if (!status) status = api.cuptiActivityEnable(kind);
  }
  if (!status) return "";
  const char* why = "an unknown error";
  api.cuptiGetResultString(status, &why);
  return std::string("CUPTI refused with ") + why;
}

}  // namespace

EXPORT int InitializeInjection() {
  Recorder& r = recorder();
  const std::string fault = start_cupti(r.api);
  // Registered after CUPTI's own handlers, so that it runs before them.
  atexit([] { write_out(true); });
  const std::lock_guard<std::mutex> guard(r.lock);
  r.fault = fault;
  r.has_cupti = fault.empty();
  note_change(r);
  return 1;
}

EXPORT void recorder_enter(const char* name, const long* arguments) {
  Thread& t = thread;
  if (t.depth++) return;
  Recorder& r = recorder();
  {
    const std::lock_guard<std::mutex> guard(r.lock);
    long node = r.descriptors.before(name, arguments);
    t.is_work = node != Descriptors::kNone && strcmp(name, "cudnnBackendFinalize") &&
                strcmp(name, "cudnnBackendGetAttribute");
    if (!r.sums.count({name, node}) && !r.allowance.take(200)) node = Descriptors::kNone;
    t.call = &r.sums[{name, node}];
    t.is_first = !t.call->calls++;
  }
  t.waited = 0;
  t.start = now();
}

EXPORT void recorder_leave(const char* name, const long* arguments, int status) {
  const long end = now();
  Thread& t = thread;
  if (--t.depth) return;
  Recorder& r = recorder();
  const std::lock_guard<std::mutex> guard(r.lock);
  const long time = std::max(1L, end - t.start - t.waited);
  if (t.is_first || t.is_work) {
    (t.is_first ? t.call->first : t.call->host) += time;
  } else {
    if (!t.call->undecided) r.undecided.push_back(t.call);
    t.call->undecided += time;
  }
  t.call->latest = end;
  if (t.is_work && end > r.last_work) {
    if (!t.is_first && r.last_work) r.repeating += end - r.last_work;
    r.last_work = end;
    for (Sums* each : r.undecided) {
      (t.is_first ? each->first : each->host) += std::exchange(each->undecided, 0);
    }
    r.undecided.clear();
  }
  if (!status) r.descriptors.after(name, arguments);
  note_change(r);
}

EXPORT void recorder_finish() { write_out(true); }
