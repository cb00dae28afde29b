"""Values and gradients under `jit`, against the NumPy reference."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Attention, Rnn, weights_in
from targets import Target, error

import unspool.jax

ON_GPU = jax.default_backend() == "gpu"
DTYPES = [Target(None, "float64"), Target(None, tf32=True), Target(None, "bfloat16"), Target(None)]
on_gpu = pytest.mark.skipif(not ON_GPU, reason="JAX has no GPU")


def check(case, target, function, inputs, incoming, data):
    """`function` takes and gives dicts, and so does the reference."""

    @jax.jit
    def both(inputs, incoming):
        outputs, pull = jax.vjp(function, inputs)
        return outputs | pull({name: incoming[name] for name in outputs})[0]

    expected = case.expect(data)
    inputs, incoming = jax.tree.map(lambda a: jnp.asarray(a, target.dtype), (inputs, incoming))
    for found in (jax.jit(function)(inputs), both(inputs, incoming)):
        assert {a.dtype for a in found.values()} == {target.numpy_dtype}
        found = {name: np.asarray(a, np.float64) for name, a in found.items()}
        target.check(found, {name: expected[name] for name in found})
    assert found.keys() >= expected.keys() - {"h0", "c0"}


def check_recurrent(case, target):
    def turn(a):
        return a.swapaxes(0, 1) if case.batch_first and a is not None else a

    def function(a):
        options = {
            "lengths": None if case.lengths is None else jnp.array(case.lengths, int),
            "resets": turn(case.resets),
            "batch_first": case.batch_first,
            "dropout": case.dropout,
            "seed": jnp.int32(case.seed),
            "tf32": target.tf32,
            "engine": target.engine,
        }
        arguments = (turn(a["x"]), weights_in(a))
        if case.cell == "lstm":
            y, (h, c) = unspool.jax.lstm(*arguments, (a.get("h0"), a.get("c0")), **options)
            return {"y": turn(y), "h": h, "c": c}
        if case.cell == "gru":
            y, h = unspool.jax.gru(*arguments, a.get("h0"), **options)
        else:
            y, h = unspool.jax.rnn(*arguments, a.get("h0"), nonlinearity=case.cell, **options)
        return {"y": turn(y), "h": h}

    data = case.draw(target)
    names = ["x", *weights_in(data), *["h0", "c0"][: case.state * (1 + (case.cell == "lstm"))]]
    incoming = {name: data[f"d{name}"] for name in "yhc"}
    check(case, target, function, {name: data[name] for name in names}, incoming, data)


def check_attention(case, target):
    def function(a):
        options = case.options | {"seed": case.seed, "tf32": target.tf32, "engine": target.engine}
        options["segments"] = case.segments
        mask = None if case.mask is None else target.host(data["mask"])
        return {"out": unspool.jax.attention(a["q"], a["k"], a["v"], mask=mask, **options)}

    data = case.draw(target)
    check(case, target, function, {name: data[name] for name in "qkv"}, {"out": data["dout"]}, data)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_network(seed):
    case = Rnn.random(seed)
    marks = np.random.default_rng(seed).random((case.steps, case.batch)) < 0.2
    resets = [None, marks, marks.astype(np.float32), marks.astype(np.int32)][seed % 4]
    check_recurrent(replace(case, resets=resets), DTYPES[seed // 6])


@pytest.mark.parametrize("seed", range(12))
def test_random_attention(seed):
    check_attention(Attention.random(seed, sizes=(7, 32)), DTYPES[seed % 4])


@pytest.mark.parametrize("target", DTYPES, ids=str)
def test_attention_within_segments(target):
    segments = np.random.default_rng(0).integers(0, 4, (2, 70), np.int32)
    case = Attention(keys=70, options={"causal": True}, segments=np.sort(segments))
    check_attention(case, target)


@pytest.mark.parametrize("case", [Rnn(steps=0), Rnn(batch=0), Rnn(lengths=[0, 0, 0])], ids=str)
def test_nothing_to_compute(case):
    check_recurrent(case, DTYPES[0])


@on_gpu
def test_cudnn_by_name():
    case = Rnn(layers=2, lengths=[5, 0, 3], resets=np.eye(5, 3, -1, dtype=bool))
    check_recurrent(case, Target("cudnn:standard", "float64"))
    options = {"causal": True, "q_lengths": [128, 9], "kv_lengths": [128, 9]}
    check_attention(Attention(queries=128, keys=128, options=options), Target("cudnn", "float16"))


@on_gpu
def test_tf32_follows_the_precision_of_jaxs_products():
    case = Rnn("lstm", 8, 64, 256, 256, state=False)
    data = case.draw(DTYPES[3])
    x, weights = jax.tree.map(jnp.float32, (data["x"], weights_in(data)))
    run, expected = jax.jit(lambda: unspool.jax.lstm(x, weights)[0]), case.expect(data)["y"]
    assert error(np.asarray(run()), expected) > 5e-5
    with jax.default_matmul_precision("highest"):
        assert error(np.asarray(run()), expected) < 3e-6
