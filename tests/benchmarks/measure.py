"""Checks one implementation against its peer, then times both in alternating rounds."""

import operator
import statistics
import time
from dataclasses import dataclass

import torch

import unspool

SAMPLE_SECONDS, SETTLING_SECONDS = 0.025, 5
# Two results, each rounded on its own way. float32 allows for TF32.
TOLERANCE = {torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 6e-2}


@dataclass(frozen=True)
class Result:
    """Seconds a call, and peak bytes on a GPU."""

    ours: float
    peer: float
    speedup: float
    our_bytes: int
    peer_bytes: int
    engine: str

    def cells(self):
        return f"{self.peer * 1e3:.3f} / {self.ours * 1e3:.3f}", f"{self.speedup:.2f}x"


def seconds_a_call(call, calls, device):
    """Wall time from an idle device to an idle device, so Python's share counts."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    wait()
    return (time.perf_counter() - start) / calls


def gpu_seconds(call, calls=5):
    """The GPU's own time for a call: it is kept busy until the host has queued them all."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for cycles in (2**n for n in range(22, 32)):
        torch.cuda._sleep(cycles)
        start.record()
        for _ in range(calls):
            call()
        end.record()
        is_ahead = not start.query()
        end.synchronize()
        if is_ahead:
            return start.elapsed_time(end) / 1e3 / calls
    raise SystemExit("a call waits for the GPU, so the GPU's own time cannot be told")


def peak_bytes(call, device):
    if device != "cuda":
        return 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    call()
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


def check(name, ours, peer):
    for found, expected in zip(ours, peer, strict=True):
        error = ((found.float() - expected.float()).norm() / expected.float().norm()).item()
        if not error <= TOLERANCE[expected.dtype]:
            raise SystemExit(
                f"{name}: unspool and PyTorch differ by {error:.1e}; nothing was timed"
            )


def sample(sides, device, rounds, alone=False):
    """Each side's seconds a call in each round. The order turns round every time.

    With `alone`, a sample is one call, which then hides none of its host time behind another's.
    """
    calls = [max(1, int(SAMPLE_SECONDS / seconds_a_call(side, 1, device))) for side in sides]
    if alone:
        calls, rounds = [1] * len(sides), rounds * min(*calls, 20)
    samples = [[] for _ in sides]
    for turn in range(rounds):
        for i in sorted(range(len(sides)), reverse=turn % 2 == 0):
            samples[i].append(seconds_a_call(sides[i], calls[i], device))
    return samples


def settle(call):
    """Repeats a GPU call until the engines are timed. Says how often, and at what time each."""
    times, first = [seconds_a_call(call, 1, "cuda")], unspool.last_engine()
    while sum(times) < SETTLING_SECONDS:
        seconds = seconds_a_call(call, 1, "cuda")
        if unspool.last_engine() != first or seconds > 0.02 + 5 * times[0]:
            return f"{len(times)} of {statistics.median(times) * 1e3:.2f}"
        times.append(seconds)
    return ""


def speedup(ours, peer):
    """Within a round both sides meet the same machine, whose speed drifts from round to round."""
    return statistics.median(map(operator.truediv, peer, ours))


def race(name, ours, peer, device, rounds, alone=False):
    """Both return a list of tensors."""
    check(name, ours(), peer())
    engine = unspool.last_engine()
    samples = sample((ours, peer), device, rounds, alone)
    peaks = peak_bytes(ours, device), peak_bytes(peer, device)
    return Result(*map(statistics.median, samples), speedup(*samples), *peaks, engine)
