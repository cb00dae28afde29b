"""Saves what cuDNN's operators give on seeded inputs, for `cudnn-matrix diff`.

All values are of the order of 1, so that one absolute tolerance suits them. Without CuPy, the CPU
computes them.
"""

import importlib.util
import os
from functools import partial

import numpy as np

import unspool

STEPS, BATCH, HIDDEN, HEADS, LENGTH = 24, 8, 64, 4, 128
CUPY = importlib.import_module("cupy") if importlib.util.find_spec("cupy") else None
RANDOM = np.random.default_rng(int(os.environ["CUDNN_MATRIX_SEED"]))


def draw(*shape, scale=1.0):
    values = RANDOM.standard_normal(shape, np.float32) * np.float32(scale)
    return CUPY.asarray(values.astype(np.float16)) if CUPY else values


def on_host(array):
    return (array.get() if CUPY else array).astype(np.float32)


def taped(forward, engine):
    """What a release or its GPU lacks, another engine computes, so every lane has every array."""
    try:
        return forward(engine=engine, tape=(tape := unspool.Tape())), tape
    except unspool.UnsupportedError as error:
        print(f"not on {engine}: {error}")
        return forward(tape=(tape := unspool.Tape())), tape


def recurrent(cell, gates):
    shape = gates * HIDDEN, HIDDEN
    weights = {f"weight_{each}_l0": draw(*shape, scale=HIDDEN**-0.5) for each in ("ih", "hh")}
    x, dy = draw(STEPS, BATCH, HIDDEN), draw(STEPS, BATCH, HIDDEN)
    (y, _), tape = taped(partial(getattr(unspool, cell), x, weights), "cudnn:standard")
    gradients = getattr(unspool, f"{cell}_backward")(tape, dy)
    arrays = {k: on_host(v) / (STEPS * BATCH) ** 0.5 for k, v in gradients.weights.items()}
    return {"y": on_host(y), "dx": on_host(gradients.x), **arrays}


def attention():
    q, k, v, dout = (draw(2, HEADS, LENGTH, HIDDEN) for _ in range(4))
    out, tape = taped(partial(unspool.attention, q, k, v, causal=True), "cudnn")
    arrays = out, *unspool.attention_backward(tape, dout)
    return dict(zip(("out", "dq", "dk", "dv"), map(on_host, arrays), strict=True))


if __name__ == "__main__":
    results = {"lstm": recurrent("lstm", 4), "gru": recurrent("gru", 3), "attention": attention()}
    for name, arrays in results.items():
        np.savez(os.path.join(os.environ["CUDNN_MATRIX_OUTPUT"], name), **arrays)
