"""The release workload for the host's part: prints the wall time of first calls and of small ones.

usage: host.py [cpu]
"""

import os
import sys
import time

import numpy as np

import unspool

PASSES, CALLS = 200, 4
UNITS, BATCH = 64, 4


class Device:
    def __init__(self, on_gpu):
        self.put, self.wait = np.asarray, lambda: None
        self.dtype, self.recurrent, self.attention = np.float32, "cpu", "cpu"
        if on_gpu:
            # Or code that cuDNN compiles at a first call could come from an earlier process.
            os.environ["CUDA_CACHE_DISABLE"] = "1"
            import cupy

            self.put, self.wait = cupy.asarray, cupy.cuda.Device().synchronize
            self.dtype, self.recurrent, self.attention = np.float16, "cudnn:standard", "cudnn"
        self._rng = np.random.default_rng(0)

    def draw(self, *shape):
        return self.put(self._rng.normal(0, 0.1, shape).astype(self.dtype))

    def seconds(self, call, count):
        """From an idle device to an idle device."""
        self.wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        self.wait()
        return (time.perf_counter() - start) / count


def small_calls(device):
    """Each is so small that the GPU waits for the host."""
    sizes = {"weight_ih": [UNITS], "weight_hh": [UNITS], "bias_ih": [], "bias_hh": []}
    weights = unspool.pack({f"{k}_l0": device.draw(4 * UNITS, *sizes[k]) for k in sizes})
    x, dy = (device.draw(1, BATCH, UNITS) for _ in range(2))
    q, k, v = (device.draw(1, 2, 64, 64) for _ in range(3))

    def training():
        tape = unspool.Tape()
        unspool.lstm(x, weights, tape=tape, engine=device.recurrent)
        unspool.lstm_backward(tape, dy)

    return {
        "lstm training": training,
        "lstm inference": lambda: unspool.lstm(x, weights, engine=device.recurrent),
        "attention": lambda: unspool.attention(q, k, v, engine=device.attention),
    }


def main(words):
    if words not in ([], ["cpu"]):
        raise SystemExit(__doc__)
    device = Device(on_gpu=not words)
    calls = small_calls(device)
    for name in ("lstm training", "attention"):
        try:
            print(f"first call, {name}: {device.seconds(calls[name], 1) * 1e3:.3f} ms")
        except unspool.UnsupportedError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            del calls[name]
    # The best pass counts. Each is on another core, since a core may share its time with others.
    cores, passes = sorted(os.sched_getaffinity(0)), []
    for turn in range(PASSES):
        os.sched_setaffinity(0, [cores[turn % len(cores)]])
        passes.append([device.seconds(call, CALLS) for call in calls.values()])
    for name, times in zip(calls, zip(*passes, strict=True), strict=True):
        print(f"small call, {name}: {min(times) * 1e6:.1f} us")


if __name__ == "__main__":
    main(sys.argv[1:])
