"""Convolves on the stand-ins, by the older interface or by graphs, and prints a planted figure."""

import os
import sys
import time
from ctypes import CDLL, byref, c_long, c_void_p, create_string_buffer

STEPS = 50
cudnn, gpu = CDLL("libcudnn.so.9"), CDLL("libgpu.so")
is_late = os.environ["CUDNN_MATRIX_CUDNN_VERSION"] == "9.2.0"


def older(size):
    x, w, how = (create_string_buffer(16) for _ in range(3))
    cudnn.cudnnSetTensor4dDescriptor(x, 0, 2, 8, 16, 32, 32)
    cudnn.cudnnSetFilter4dDescriptor(w, 2, 0, 24, 16, size, size)
    cudnn.cudnnSetConvolution2dDescriptor(how, 1, 1, 2, 2, 1, 1)
    return lambda: cudnn.cudnnConvolutionForward(None, None, x, None, w, None, how, 6)


def descriptor(kind, attributes):
    cudnn.cudnnBackendCreateDescriptor(kind, byref(made := c_void_p()))
    for name, (element, *values) in attributes.items():
        array = (c_long * len(values))(*(getattr(each, "value", each) for each in values))
        cudnn.cudnnBackendSetAttribute(made, name, element, c_long(len(values)), array)
    cudnn.cudnnBackendFinalize(made)
    return made


def graph(size):
    shapes = (8, 16, 32, 32), (24, 16, size, size)
    x, w = (descriptor(17, {901: (1, 2), 902: (3, *each)}) for each in shapes)
    how = descriptor(1, {102: (3, 1, 1), 103: (3, 2, 2), 105: (3, 1, 1)})
    operation = descriptor(10, {702: (15, how), 703: (15, w), 704: (15, x)})
    heuristics = descriptor(4, {201: (15, descriptor(15, {801: (15, operation)}))})
    engine = descriptor(3, {})
    cudnn.cudnnBackendGetAttribute(heuristics, 202, 15, c_long(1), byref(c_long()), byref(engine))
    plan = descriptor(5, {401: (15, engine)})
    return lambda: cudnn.cudnnBackendExecute(None, plan, None)


def work():
    make = graph if os.environ.get("API") == "graph" else older
    for step in range(STEPS):
        if step == 0 or os.environ.get("SLOW") == "plans":
            calls = make(3), make(5)
        for call in calls:
            call()
        gpu.launch(b"cuLaunchKernel", b"own", c_long(9000 if slow == "own kernel" else 100))
        if slow == "outside":
            time.sleep(0.008)


slow = is_late and os.environ.get("SLOW")
if "forked" not in sys.argv:
    work()
elif os.fork():
    os.wait()
else:
    work()
    os._exit(0)
print(1 if slow else 2, "steps/s")
