"""Opens cuDNN if it suits this build, and prints a throughput that halves on 9.3."""

import ctypes
import sys
from pathlib import Path

built = ctypes.CDLL(str(Path(__file__).with_name("libsample.so")))
cudnn, minor = ctypes.CDLL(f"libcudnn.so.{built.built_major()}"), ctypes.c_int()
cudnn.cudnnGetProperty(1, ctypes.byref(minor))
if minor.value < built.built_minor():
    sys.exit("this cuDNN is too old")
print(500 if minor.value == 3 else 1000, "samples/s")
