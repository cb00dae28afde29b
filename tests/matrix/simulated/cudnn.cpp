// A stand-in for cuDNN 9.MINOR that convolves by both interfaces. In 9.2, filters of 5x5 are slow
// in the way that the variable SLOW names.

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

extern "C" void launch(const char* function, const char* kernel, long microseconds);

namespace {

struct Descriptor {
  bool is_wide;
};

bool is_slow(const Descriptor* each, const char* how) {
  const char* chosen = getenv("SLOW");
  return MINOR == 2 && each->is_wide && chosen && !strcmp(chosen, how);
}

int convolve(const Descriptor* filter) {
  if (is_slow(filter, "host")) usleep(3000);
  if (is_slow(filter, "kernel")) {
    launch("cuLaunchKernel", "_Z6directIfEvPT_", 9000);
  } else {
    launch("cuLaunchKernel", MINOR == 1 ? "winograd_v1" : "winograd_v2", 1000);
  }
  return 0;
}

}  // namespace

extern "C" {

int cudnnGetProperty(int part, int* value) {
  *value = part == 0 ? 9 : part == 1 ? MINOR : 0;
  return 0;
}
unsigned long cudnnGetCudartVersion() { return 12090; }

int cudnnSetTensor4dDescriptor() { return 0; }
int cudnnSetConvolution2dDescriptor() { return 0; }
int cudnnSetFilter4dDescriptor(Descriptor* filter, int, int, int, int, int, int width) {
  filter->is_wide = width == 5;
  return 0;
}
int cudnnConvolutionForward(void*, void*, void*, void*, Descriptor* filter) {
  return convolve(filter);
}

// Checks that arguments of every kind reach it: in both kinds of registers, and on the stack.
int cudnnCheckArguments(long a, double x, long b, long c, long d, long e, long f, long g, float y,
                        long h) {
  long expected = 0;
  for (const long each : {a, b, c, d, e, f, g, h}) {
    if (each != ++expected) return 1;
  }
  return x == 0.5 && y == 0.25 ? 42 : 1;
}

int cudnnBackendCreateDescriptor(int, Descriptor** made) {
  *made = new Descriptor{false};
  return 0;
}
int cudnnBackendSetAttribute(Descriptor* each, int name, int type, long count, long* values) {
  if (name == 902) each->is_wide = values[count - 1] == 5;
  if (type == 15) each->is_wide |= reinterpret_cast<Descriptor*>(*values)->is_wide;
  return 0;
}
int cudnnBackendGetAttribute(Descriptor* from, int, int, long, long* count, Descriptor** values) {
  if (is_slow(from, "plan")) usleep(400'000);
  if (is_slow(from, "plans")) usleep(8000);
  values[0]->is_wide = from->is_wide;
  *count = 1;
  return 0;
}
int cudnnBackendFinalize() { return 0; }
int cudnnBackendExecute(void*, Descriptor* plan) { return convolve(plan); }
}
