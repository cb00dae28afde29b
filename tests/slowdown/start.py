"""Makes one descriptor, which needs no GPU, and prints the processor's time for that."""

import ctypes
import time

cudnn, start = ctypes.CDLL("libcudnn.so.9"), time.process_time()
status = cudnn.cudnnCreateTensorDescriptor(ctypes.byref(ctypes.c_void_p()))
print(f"ready in {(time.process_time() - start) * 1e3:.1f} ms")
raise SystemExit(status)
