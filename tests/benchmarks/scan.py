"""Times the training of an LSTM with resets under `jit`, beside `lax.scan`, and prints a table."""

import functools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from tables import row, table

import unspool.jax

# Steps, batch, input and hidden.
SHAPES = [(20, 32, 256, 256), (128, 8, 512, 128), (128, 256, 128, 128), (100, 32, 512, 512)]
RESET_SHARE, ROUNDS, TOLERANCE = 0.02, 41, 5e-3


def ours(weights, x, state, resets):
    return unspool.jax.lstm(x, weights, state, resets=resets)[0]


def scanned(weights, x, state, resets, unroll=1, hoisted=False):
    """`hoisted` takes the input's product out of the loop, which Flax's RNN does not."""

    def project(x):
        return x @ weights["weight_ih_l0"].T + weights["bias_ih_l0"] + weights["bias_hh_l0"]

    def step(state, given):
        h, c = (jnp.where(given[1][:, None], 0, each) for each in state)
        sums = (given[0] if hoisted else project(given[0])) + h @ weights["weight_hh_l0"].T
        i, f, g, o = jnp.split(sums, 4, 1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    given = (project(x) if hoisted else x, resets)
    return jax.lax.scan(step, (state[0][0], state[1][0]), given, unroll=unroll)[1]


SIDES = [
    ours,
    scanned,
    functools.partial(scanned, unroll=16),
    *(functools.partial(scanned, unroll=times, hoisted=True) for times in (4, 16)),
]


def draw(steps, batch, features, hidden):
    rng = np.random.default_rng(0)
    widths = {"weight_ih": [features], "weight_hh": [hidden], "bias_ih": [], "bias_hh": []}
    weights = {
        f"{name}_l0": rng.uniform(-1, 1, (4 * hidden, *width)) / hidden**0.5
        for name, width in widths.items()
    }
    x, dy = (rng.standard_normal((steps, batch, size)) for size in (features, hidden))
    state, resets = tuple(rng.standard_normal((2, 1, batch, hidden))), rng.random((steps, batch))
    return jax.tree.map(jnp.asarray, (weights, x, state, resets < RESET_SHARE, dy))


def compiled(side, given):
    def training(weights, x, state, resets, dy):
        y, pull = jax.vjp(lambda weights, x: side(weights, x, state, resets), weights, x)
        return y, pull(dy)

    return functools.partial(jax.jit(training).lower(*given).compile(), *given)


def medians(calls):
    """Of one call from an idle device to an idle device, in milliseconds."""
    found, *others = (jax.tree.leaves(jax.device_get(call())) for call in calls)
    for expected in others:
        for a, b in zip(found, expected, strict=True):
            if not np.linalg.norm(a - b) <= TOLERANCE * np.linalg.norm(b):
                raise SystemExit("unspool and lax.scan differ; nothing was timed")
    samples = [[] for _ in calls]
    for turn in range(ROUNDS):
        for i in sorted(range(len(calls)), reverse=turn % 2 == 0):
            start = time.perf_counter()
            jax.block_until_ready(calls[i]())
            samples[i].append(1e3 * (time.perf_counter() - start))
    return map(statistics.median, samples)


def main():
    with ThreadPoolExecutor() as pool:
        data = [draw(*shape) for shape in SHAPES]
        calls = [[pool.submit(compiled, side, given) for side in SIDES] for given in data]
    title = f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, milliseconds"
    columns = "`lax.scan`", "Its best unrolling", "Ours", "Over `lax.scan`", "Over the best"
    table(title, "Steps, batch, input, hidden", *columns)
    gains = []
    for shape, own in zip(SHAPES, calls, strict=True):
        ours, plain, *unrolled = medians([call.result() for call in own])
        best = min(plain, *unrolled)
        gains.append((plain / ours, best / ours))
        times = (f"{ms:.2f}" for ms in (plain, best, ours))
        row(", ".join(map(str, shape)), *times, *(f"{gain:.1f}x" for gain in gains[-1]))
    means = map(statistics.geometric_mean, zip(*gains, strict=True))
    row("geometric mean", "", "", "", *(f"{mean:.1f}x" for mean in means))


if __name__ == "__main__":
    main()
