// Marks a function that both the CPU and a kernel may call.
#pragma once

#ifdef __CUDACC__
#define UNSPOOL_ANYWHERE __host__ __device__
#else
#define UNSPOOL_ANYWHERE
#endif
