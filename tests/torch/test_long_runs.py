"""Training for many steps."""

import ctypes
import gc
import random
import runpy
import statistics
import sys
from pathlib import Path

import pytest
import torch

import unspool.torch

STEPS = 2000


class HeapReport(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


MALLINFO = ctypes.CFUNCTYPE(HeapReport)(("mallinfo2", ctypes.CDLL(None)))


def heap_bytes():
    """What malloc has handed out."""
    counts = MALLINFO().counts
    return counts[4] + counts[7]


@pytest.fixture
def small_cublas_cache():
    """cuBLASLt remembers its choice for 8,192 shapes, in 3 MB, whoever calls it. It would still be
    filling at the end of the test."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    files = {line.split(maxsplit=5)[-1] for line in lines if "libcublasLt.so" in line}
    setters = [ctypes.CDLL(file).cublasLtHeuristicsCacheSetCapacity for file in files]
    for set_capacity in setters:
        set_capacity(ctypes.c_size_t(64))
    yield
    for set_capacity in setters:
        set_capacity(ctypes.c_size_t(8192))


@pytest.mark.parametrize(
    ("device", "tf32"), [("cpu", False), ("cuda", False), ("cuda", True)], indirect=["device"]
)
@pytest.mark.usefixtures("small_cublas_cache")
def test_a_new_length_each_step_leaks_nothing_and_seldom_tunes(device, tf32, monkeypatch):
    """With TF32 our own kernels run, and without it cuDNN's."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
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

    # Lengths within a factor of two share a tuning result, so the powers leave nothing to tune.
    powers = [2**exponent for exponent in range(13 if on_gpu else 12)]
    others = [length for length in range(1, powers[-1]) if length not in powers]
    random.Random(0).shuffle(others)
    # On a GPU, as many other lengths first fill the bounded caches, ours and NVIDIA's. The short
    # ones are among them: for those cuBLAS picks further kernels, which the driver loads for good.
    if on_gpu:
        others.sort(key=lambda length: length <= 512)
    lengths, filling = others[:STEPS], others[STEPS:] if on_gpu else []
    for length in [*powers, *powers, *filling]:
        step(length)
    counts = [0] * len(lengths)
    before = held()
    for index, length in enumerate(lengths):
        counts[index] = step(length)
    heap, objects, gpu = (now - then for now, then in zip(held(), before, strict=True))
    assert len(lengths) == STEPS
    assert heap < 64 * STEPS
    assert objects < STEPS / 2
    assert gpu == 0
    # Tuning runs each candidate many times, and each run takes scratch memory.
    assert max(counts) <= 2 * statistics.median(counts)


def test_the_example_policy_learns_to_remember(device):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/recall.py")
    rewards = example["train"](device)
    assert rewards[0] < 0.4
    assert statistics.mean(rewards[-5:]) > 0.9
