"""Trains on a new length in each step, and prints as JSON what that took and left behind.

It has a process of its own: after other tests, CUPTI, the library behind PyTorch's profiler, can
keep 24 bytes of the heap for each kernel launch.
"""

import ctypes
import gc
import json
import random
import sys

import torch

import unspool.torch


class HeapReport(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


MALLINFO = ctypes.CFUNCTYPE(HeapReport)(("mallinfo2", ctypes.CDLL(None)))


def heap_bytes():
    """What malloc has handed out."""
    counts = MALLINFO().counts
    return counts[4] + counts[7]


def measure(device, tf32, steps):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = tf32
    on_gpu = device == "cuda"
    model = unspool.torch.LSTM(2, 4, device=device)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)

    def allocations():
        return torch.cuda.memory_stats()["allocation.all.allocated"] if on_gpu else 0

    def step(length):
        before = allocations()
        optimiser.zero_grad()
        model(torch.randn(length, 2, 2, device=device))[0].square().mean().backward()
        optimiser.step()
        if on_gpu:  # The driver keeps its records of queued work on the heap.
            torch.cuda.synchronize()
        return allocations() - before

    def held():
        gc.collect()
        return heap_bytes(), sys.getallocatedblocks(), torch.cuda.memory_allocated() * on_gpu

    powers = [2**exponent for exponent in range(13 if on_gpu else 12)]
    # Lengths within a factor of two share a tuning result, so the powers leave nothing to tune.
    for x in (torch.randn(length, 2, 2, device=device) for length in powers):
        unspool.lstm(x, model.state_dict(), tape=unspool.Tape(), tf32=tf32, tune=True)
    others = [length for length in range(1, powers[-1]) if length not in powers]
    random.Random(0).shuffle(others)
    # On a GPU, as many other lengths first fill the bounded caches, ours and NVIDIA's. The short
    # ones are among them: for those cuBLAS picks further kernels, which the driver loads for good.
    if on_gpu:
        others.sort(key=lambda length: length <= 512)
    lengths, filling = others[:steps], others[steps:] if on_gpu else []
    for length in [*powers, *powers, *filling]:
        step(length)
    counts = [0] * len(lengths)
    before = held()
    for index, length in enumerate(lengths):
        counts[index] = step(length)
    heap, objects, gpu = (now - then for now, then in zip(held(), before, strict=True))
    return {"heap": heap, "objects": objects, "gpu": gpu, "allocations": counts}


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
