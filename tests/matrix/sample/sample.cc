#include "sample/sample.h"

#ifdef SAMPLE_CUDA
#include <cudnn.h>
int built_major() { return CUDNN_MAJOR; }
int built_minor() { return CUDNN_MINOR; }
#else
int built_major() { return 0; }
#endif
