// Marks a function that both the CPU and a kernel may call.
#pragma once

#ifdef __CUDACC__
#define UNSPOOL_ANYWHERE __host__ __device__
#else
#define UNSPOOL_ANYWHERE
#endif

/// The same, for a function whose operands must stay in registers.
#define UNSPOOL_INLINE UNSPOOL_ANYWHERE inline __attribute__((always_inline))
