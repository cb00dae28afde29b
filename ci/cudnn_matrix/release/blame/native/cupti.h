// The little of CUPTI's interface that the recorder uses, so that it builds with no CUDA at hand.
// Each release adds to the end of its records. These fields lie alike in CUDA 11, 12 and 13.

#pragma once

#include <cstddef>
#include <cstdint>

namespace cupti {

enum Kind : uint32_t { kMemcpy = 1, kMemset = 2, kConcurrentKernel = 10 };
enum Domain { kDriver = 1, kRuntime = 2 };
constexpr int kTaken = 39, kEnter = 0, kFlushForced = 1;

struct Activity {
  Kind kind;
  char unused[12];
  uint64_t start, end;
};

struct Kernel {
  Activity activity;
  char unused[60];
  uint32_t correlation;
  int64_t grid;
  const char* name;
};

// A memcpy or a memset.
struct Transfer {
  Activity activity;
  char unused[12];
  uint32_t correlation;
};

struct Callback {
  int site;
  const char* function;
  char unused[48];
  uint32_t correlation;
};

using OnCall = void(void*, int domain, uint32_t id, const Callback*);
using OnRequest = void(uint8_t** buffer, size_t* size, size_t* most_records);
using OnComplete = void(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t used);

struct Functions {
  int (*cuptiSubscribe)(void** subscriber, OnCall*, void*);
  int (*cuptiEnableDomain)(uint32_t enable, void* subscriber, Domain);
  int (*cuptiActivityRegisterCallbacks)(OnRequest*, OnComplete*);
  int (*cuptiActivityEnable)(Kind);
  int (*cuptiActivityGetNextRecord)(uint8_t* buffer, size_t used, Activity**);
  int (*cuptiActivityFlushAll)(uint32_t flags);
  int (*cuptiGetResultString)(int, const char**);
};

}  // namespace cupti
