// Marks for code that both the CPU and a kernel may run.
#pragma once

#ifdef __CUDACC__
#define UNSPOOL_ANYWHERE __host__ __device__
#else
#define UNSPOOL_ANYWHERE
#endif

/// For a function whose operands must stay in registers.
#define UNSPOOL_INLINE UNSPOOL_ANYWHERE inline __attribute__((always_inline))

/// For a short loop over an array that must stay in registers.
#if defined(__CUDA_ARCH__)
#define UNSPOOL_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define UNSPOOL_UNROLL
#else
#define UNSPOOL_UNROLL _Pragma("GCC unroll 16")
#endif
