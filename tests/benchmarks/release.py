"""The release workloads, on CuPy: prints the samples a second of each one's training step.

usage: release.py [appo | recurrent | attention | NAME]...
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cupy
import ml_dtypes
from workloads import ATTENTION, RECURRENT

import unspool

PASSES, CALLS = 7, 2
CYCLES_A_SECOND, LONGEST_REST = 2e9, 0.03
WAIT = cupy.RawKernel(
    """extern "C" __global__ void hold(long long cycles) {
      for (const long long start = clock64(); clock64() - start < cycles;) {}
    }""",
    "hold",
)
ACTIONS, DISCOUNT, CLIP, LEARNING_RATE = 6, 0.99, 0.3, 1e-5


class Step(NamedTuple):
    run: Callable
    samples: int


def draw(*shape, dtype=cupy.float16, scale=1.0):
    values = cupy.random.standard_normal(shape, cupy.float32) * scale
    if dtype is ml_dtypes.bfloat16:
        return values.view(cupy.uint16)[..., 1::2].copy().view(dtype)
    return values.astype(dtype)


def network(w):
    """Returns the input, the packed weights, and the operator with its engine chosen."""
    rows, ways = (4 if w.cell == "lstm" else 3) * w.hidden, ["", "_reverse"][: 1 + w.bidirectional]
    shapes = {}
    for layer in range(w.layers):
        features = len(ways) * w.hidden if layer else w.input
        sizes = {"weight_ih": [features], "weight_hh": [w.hidden], "bias_ih": [], "bias_hh": []}
        shapes |= {f"{k}_l{layer}{way}": [rows, *sizes[k]] for way in ways for k in sizes}
    weights = unspool.pack({k: draw(*shapes[k], scale=0.5 * w.hidden**-0.5) for k in shapes})
    x, forward = draw(w.steps, w.batch, w.input), getattr(unspool, w.cell)
    # Tuning would hide a slower algorithm behind another one, and add noise of its own.
    best = "cudnn:persist_static_small_h" if w.hidden <= 128 else "cudnn:persist_static"
    engine = os.environ.get("UNSPOOL_ENGINE") or best
    try:
        forward(x, weights, engine=engine, tape=unspool.Tape())
    except unspool.UnsupportedError:
        engine = "cudnn:standard"
    return x, weights, partial(forward, engine=engine)


def recurrent(w):
    x, weights, forward = network(w)
    backward = getattr(unspool, f"{w.cell}_backward")
    dy = draw(w.steps, w.batch, (1 + w.bidirectional) * w.hidden)

    def run():
        tape = unspool.Tape()
        forward(x, weights, tape=tape)
        return backward(tape, dy).x

    return Step(run, w.steps * w.batch)


def attention(w):
    q, k, v, dout = (
        draw(w.batch, w.heads, length, w.size, dtype=ml_dtypes.bfloat16)
        for length in (w.queries, w.keys, w.keys, w.queries)
    )

    def run():
        tape = unspool.Tape() if w.queries > 1 else None  # Decoding has no backward pass.
        out = unspool.attention(q, k, v, causal=w.causal, tape=tape, engine="cudnn")
        return out if tape is None else unspool.attention_backward(tape, dout).q

    return Step(run, w.batch * w.queries)


def appo():
    """An LSTM policy with a value head: V-trace targets, the clipped surrogate, and an update."""
    w = next(each for each in RECURRENT if each.name == "rl-learner")
    x, weights, forward = network(w)
    head = draw(w.hidden, ACTIONS + 1, dtype=cupy.float32, scale=0.01)
    rewards = draw(w.steps, w.batch, dtype=cupy.float32)
    taken = cupy.eye(ACTIONS, dtype=cupy.float32)[cupy.random.randint(0, ACTIONS, rewards.shape)]

    def run():
        tape = unspool.Tape()
        y = forward(x, weights, tape=tape)[0].astype(cupy.float32).reshape(-1, w.hidden)
        out = (y @ head).reshape(w.steps, w.batch, -1)
        policy, values = cupy.exp(out[..., :-1]), out[..., -1]
        policy /= policy.sum(-1, keepdims=True)
        ratio = (policy * taken).sum(-1) * ACTIONS  # The actors drew uniformly.
        trace = cupy.minimum(ratio, 1)
        following = cupy.concatenate([values[1:], values[-1:]])
        errors = trace * (rewards + DISCOUNT * following - values)
        decay = cupy.cumprod(DISCOUNT * trace, 0) / (DISCOUNT * trace)
        advantage = cupy.cumsum((decay * errors)[::-1], 0)[::-1] / decay
        unclipped = (ratio - 1) * cupy.sign(advantage) < CLIP
        dlogits = (unclipped * ratio * advantage)[..., None] * (policy - taken)
        dout = cupy.concatenate([dlogits, -advantage[..., None]], -1).reshape(len(y), -1) / len(y)
        dy = (dout @ head.T).astype(x.dtype).reshape(w.steps, w.batch, -1)
        gradients = unspool.lstm_backward(tape, dy)
        head[...] -= LEARNING_RATE * (y.T @ dout)
        for name, gradient in gradients.weights.items():
            weights[name][...] -= LEARNING_RATE * gradient
        return gradients.x

    return Step(run, w.steps * w.batch)


SUITES = {
    "appo": {"appo": appo},
    "recurrent": {w.name: partial(recurrent, w) for w in RECURRENT},
    "attention": {f"attention {w.name}": partial(attention, w) for w in ATTENTION},
}


def first_call(name, step):
    """Builds the plans. The result is None if this release or GPU lacks the operator."""
    try:
        return step.run()
    except unspool.UnsupportedError as error:
        print(f"{name} is left out: {error}", file=sys.stderr)
        return None


def warmed_up(steps):
    """The steps that can run here."""
    with ThreadPoolExecutor() as pool:
        results = zip(steps, pool.map(first_call, steps, steps.values()), strict=True)
    able = {name: result for name, result in results if result is not None}
    # Not in the threads: on a cold cache, CuPy would compile these kernels once for each, in turn.
    for name, result in able.items():
        if not cupy.isfinite(result.astype(cupy.float32)).all():
            raise SystemExit(f"{name}: the result is not finite; nothing was timed")
    return {name: steps[name] for name in able}


def seconds_a_step(step):
    """The GPU's time. The host's varies by a tenth and more between processes, so it is hidden:
    the second batch of calls is queued while a kernel holds the GPU up."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    clock = time.perf_counter()
    for _ in range(CALLS):
        step.run()
    queueing = time.perf_counter() - clock
    WAIT((1,), (1,), (cupy.int64(2 * queueing * CYCLES_A_SECOND),))
    start.record()
    for _ in range(CALLS):
        step.run()
    end.record()
    end.synchronize()
    seconds = cupy.cuda.get_elapsed_time(start, end) / 1e3
    # A card that is kept at its power limit lowers its clock, which would slow the next workload.
    time.sleep(min(2 * seconds, LONGEST_REST))
    return seconds / CALLS


def main(words):
    makers = {name: make for suite in SUITES.values() for name, make in suite.items()}
    names = [name for word in words or SUITES for name in SUITES.get(word, [word])]
    if unknown := set(names) - set(makers):
        raise SystemExit(f"no workload is named {min(unknown)}\n{__doc__}")
    cupy.random.seed(0)
    steps = warmed_up({name: makers[name]() for name in names})
    # Each pass visits every workload, so that a disturbance costs each at most one of its times.
    passes = [[seconds_a_step(step) for step in steps.values()] for _ in range(PASSES)]
    for name, times in zip(steps, zip(*passes, strict=True), strict=True):
        print(f"{name}: {steps[name].samples / min(times):.0f} samples/s")


if __name__ == "__main__":
    main(sys.argv[1:])
