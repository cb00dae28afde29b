// Picks the kernels for this processor.
#include <cstdlib>
#include <string_view>

#include "base/text.h"
#include "cpu/kernels.h"

namespace unspool::cpu {
namespace {

const KernelSet& choose() {
  const char* named = std::getenv("UNSPOOL_CPU_ISA");
  const std::string_view cap = named && *named ? named : "avx512";
  if (cap != "avx512" && cap != "avx2" && cap != "baseline") {
    throw InvalidArgument(text("UNSPOOL_CPU_ISA is '", cap, "', not avx512, avx2 or baseline"));
  }
#ifdef __x86_64__
  if (cap == "avx512" && __builtin_cpu_supports("avx512f")) return avx512_kernels;
  if (cap != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return avx2_kernels;
  }
#endif
  return baseline_kernels;
}

}  // namespace

const KernelSet& kernel_set() {
  static const KernelSet& set = choose();
  return set;
}

}  // namespace unspool::cpu
