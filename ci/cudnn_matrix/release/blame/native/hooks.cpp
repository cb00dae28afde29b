// Named in LD_AUDIT. The loader asks it about each symbol that it binds, by linking or by dlsym,
// and for cuDNN's functions it answers with a hook that tells the recorder of each call.
//
// The loader keeps such a library in a namespace of its own, with a second C library. So all that
// allocates, or talks to CUDA, is in the recorder, which this loads among the program's libraries.

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <utility>

#ifndef __x86_64__
#error "cuDNN's calls can be traced on x86-64 only"
#endif

namespace {

// One type passes on the arguments of any of cuDNN's functions: six integer registers, eight
// floating ones, and more words of the stack than the longest of them takes.
struct Stack {
  long words[30];
};
struct Integers {
  long registers[6];
  Stack stack;
};
using D = double;
using Function = long (*)(long, long, long, long, long, long, D, D, D, D, D, D, D, D, Stack);

struct Slot {
  std::atomic<uintptr_t> function;
  char name[96];
};
constexpr int kSlots = 400;
Slot slots[kSlots];

enum Owner : uintptr_t { kProgram, kCudnn, kLibc };

std::atomic<void (*)(const char*, const long*)> enter;
std::atomic<void (*)(const char*, const long*, int)> leave;
std::atomic<void (*)()> finish;
std::atomic<bool> unloadable;
void (*real_exit)(int);

template <typename F>
void find(std::atomic<F>& function, void* library, const char* name) {
  function = reinterpret_cast<F>(dlsym(library, name));
}

bool has_recorder() {
  if (!enter && !unloadable) {
    const char* path = getenv("CUDNN_MATRIX_RECORDER");
    if (void* library = path ? dlmopen(LM_ID_BASE, path, RTLD_NOW) : nullptr) {
      find(finish, library, "recorder_finish");
      find(leave, library, "recorder_leave");
      find(enter, library, "recorder_enter");
    }
    unloadable = !enter;
  }
  return enter;
}

__attribute__((noinline)) long call(const Slot& slot, const Integers& integers, const D* x) {
  const long* r = integers.registers;
  const bool recorded = has_recorder();
  if (recorded) enter.load()(slot.name, r);
  const long result = reinterpret_cast<Function>(slot.function.load())(
      r[0], r[1], r[2], r[3], r[4], r[5], x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7],
      integers.stack);
  if (recorded) leave.load()(slot.name, r, static_cast<int>(result));
  return result;
}

template <int kSlot>
long hook(long a, long b, long c, long d, long e, long f, D x0, D x1, D x2, D x3, D x4, D x5, D x6,
          D x7, Stack stack) {
  const D floats[] = {x0, x1, x2, x3, x4, x5, x6, x7};
  return call(slots[kSlot], {{a, b, c, d, e, f}, stack}, floats);
}

template <int... kSlot>
uintptr_t hook_at(int index, std::integer_sequence<int, kSlot...>) {
  static constexpr Function hooks[] = {hook<kSlot>...};
  return reinterpret_cast<uintptr_t>(hooks[index]);
}

// Python's forked workers end this way, which runs no exit handler.
void exit_hook(int status) {
  if (finish) finish.load()();
  real_exit(status);
}

bool starts(const char* text, const char* prefix) { return !strncmp(text, prefix, strlen(prefix)); }

}  // namespace

extern "C" unsigned la_version(unsigned version) {
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

extern "C" unsigned la_objopen(link_map* map, Lmid_t, uintptr_t* cookie) {
  const char* slash = strrchr(map->l_name, '/');
  const char* file = slash ? slash + 1 : map->l_name;
  *cookie = starts(file, "libcudnn") ? kCudnn : starts(file, "libc.so") ? kLibc : kProgram;
  return *cookie == kProgram ? LA_FLG_BINDFROM : LA_FLG_BINDTO;
}

extern "C" uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned, uintptr_t* from, uintptr_t* to,
                                  unsigned* flags, const char* name) {
  *flags |= LA_SYMB_NOPLTENTER | LA_SYMB_NOPLTEXIT;
  const uintptr_t address = symbol->st_value;
  if (*from == kProgram && *to == kLibc && !strcmp(name, "_exit")) {
    real_exit = reinterpret_cast<void (*)(int)>(address);
    return reinterpret_cast<uintptr_t>(exit_hook);
  }
  // Programs ask dladdr about these two, to learn where their cuDNN lies.
  if (*from != kProgram || *to != kCudnn || !starts(name, "cudnn") ||
      ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || strlen(name) >= sizeof slots[0].name ||
      !strcmp(name, "cudnnGetVersion") || !strcmp(name, "cudnnGetProperty")) {
    return address;
  }
  for (int index = 0; index < kSlots; ++index) {
    uintptr_t held = 0;
    if (slots[index].function.compare_exchange_strong(held, address) || held == address) {
      strcpy(slots[index].name, name);
      return hook_at(index, std::make_integer_sequence<int, kSlots>());
    }
  }
  return address;
}
