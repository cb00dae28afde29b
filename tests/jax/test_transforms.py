"""JAX's transformations, in each order, and mistakes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import Attention, Rnn, weights_in
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as Spec
from targets import Target

import unspool.jax

EXACT = Target(None, "float64")
CASE = Rnn(steps=6, batch=4, layers=2)


def assert_same(found, expected):
    close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-11, strict=True)
    jax.tree.map(close, found, expected)


def network(seed):
    data, rng = Rnn(**vars(CASE) | {"seed": seed}).draw(EXACT), np.random.default_rng(seed)
    masks = {"resets": rng.random((6, 4)) < 0.3, "lengths": rng.integers(0, 7, 4)}
    return {"weights": weights_in(data), "x": data["x"], "h0": data["h0"]}, masks


def recurrent(reals, masks, **options):
    return unspool.jax.lstm(reals["x"], reals["weights"], (reals["h0"], None), **masks, **options)


def heads(seed):
    data = Attention(2, 4, 2, 5, 7, 8, 8, "boolean", (5, 7), seed=seed).draw(EXACT)
    masks = {"mask": data["mask"], "kv_lengths": np.array([7 - seed, 3])}
    return {name: data[name] for name in "qkv"}, masks


def attention(reals, masks, **options):
    return unspool.jax.attention(**reals, **masks, **options)


def score(results):
    return sum(jnp.sum(jnp.sin(each)) for each in jax.tree.leaves(results))


@pytest.mark.parametrize(
    ("function", "draw", "mapped"),
    [
        (recurrent, network, "x h0 resets lengths"),
        (recurrent, network, "resets"),
        (recurrent, network, "weights x"),
        (functools.partial(recurrent, dropout=0.3, seed=1), network, "x"),
        (attention, heads, "q k v kv_lengths"),
        (attention, heads, "q mask"),
    ],
)
def test_vmap_is_a_loop_inside_and_outside_grad(function, draw, mapped):
    def pick(choose):
        return [{name: choose(i, name) for name in part} for i, part in enumerate(samples[0])]

    def stacked(*trees):
        return jax.tree.map(lambda *each: jnp.stack(each, 1), *trees)

    def looped(each, *given):
        def example(n):
            return pick(
                lambda i, name: jax.tree.map(
                    lambda a: a[:, n] if name in mapped else a, given[i][name]
                )
            )

        return stacked(*(each(*example(n)) for n in range(3)))

    def vectorised(each, *given):
        return jax.vmap(each, pick(lambda _, name: 1 if name in mapped else None), 1)(*given)

    samples, mapped = [draw(seed) for seed in range(3)], mapped.split()
    given = pick(
        lambda i, n: stacked(*(s[i][n] for s in samples)) if n in mapped else samples[0][i][n]
    )
    gradient = jax.grad(lambda *a: score(function(*a)))

    def results(over):
        outside = jax.grad(lambda *a: score(over(function, *a)))
        return jax.jit(lambda *a: (over(function, *a), over(gradient, *a), outside(*a)))(*given)

    assert_same(results(vectorised), results(looped))


def test_vmap_over_environments_is_one_call():
    reals, _ = network(0)
    xs = np.stack([reals["x"]] * 5)
    each = jax.vmap(lambda w, x: unspool.jax.lstm(x, w, batch_first=True)[0], (None, 0))
    text = jax.jit(jax.grad(lambda *a: score(each(*a)))).lower(reals["weights"], xs).as_text()
    assert text.count("@unspool_rnn(") == text.count("@unspool_rnn_backward(") == 1
    assert "while" not in text


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["kept", "recomputed"])
def test_a_scan_over_chunks_is_one_long_call(wrap):
    reals, masks = network(0)

    def whole(weights, x, state):
        return unspool.jax.lstm(x, weights, state, resets=masks["resets"])

    def in_chunks(weights, x, state):
        def chunk(state, given):
            return unspool.jax.lstm(given[0], weights, state, resets=given[1])[::-1]

        chunks = (x.reshape(3, 2, 4, -1), masks["resets"].reshape(3, 2, 4))
        state, y = jax.lax.scan(wrap(chunk), state, chunks)
        return y.reshape(6, 4, -1), state

    given = (reals["weights"], reals["x"], (reals["h0"], reals["h0"]))
    assert_same(*(
        jax.jit(jax.value_and_grad(lambda *a, f=f: score(f(*a)), (0, 1, 2)))(*given)
        for f in (in_chunks, whole)
    ))  # fmt: skip


def test_gradients_of_some_inputs_with_no_jit():
    reals, masks = network(0)
    every = jax.grad(lambda r: score(recurrent(r, masks)[1][1]))(reals)
    for name in reals:
        own = jax.grad(lambda a, n=name: score(recurrent(reals | {n: a}, masks)[1][1]))(reals[name])
        assert_same(own, every[name])
    marks = jax.grad(lambda m: score(recurrent(reals, {"resets": m})))(masks["resets"] * 1.0)
    assert not marks.any()


def test_a_jacobian():
    reals, masks = heads(0)
    direction = np.random.default_rng(0).standard_normal(reals["q"].shape)

    def function(q):
        return attention(reals | {"q": q}, masks)[0, 0, 0]

    slope = (
        function(reals["q"] + 1e-6 * direction) - function(reals["q"] - 1e-6 * direction)
    ) / 2e-6
    found = jnp.tensordot(jax.jacrev(function)(reals["q"]), direction, 4)
    np.testing.assert_allclose(found, slope, atol=1e-8)


def test_shard_map_sums_the_weights_gradients_over_the_devices():
    reals, masks = network(0)
    mesh = Mesh(jax.devices("cpu"), ("batch",))

    def total(weights, x, resets):
        return unspool.jax.lstm(x, weights, resets=resets)[0]

    split = Spec(None, "batch")
    sharded = jax.shard_map(total, mesh=mesh, in_specs=(Spec(), split, split), out_specs=split)
    given = (reals["weights"], reals["x"], masks["resets"])
    assert_same(*(
        jax.jit(jax.value_and_grad(lambda *a, f=f: score(f(*a)), (0, 1)))(*given)
        for f in (sharded, total)
    ))  # fmt: skip


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey, jnp.int32, jnp.int64])
def test_a_traced_seed_decides_the_mask(make):
    reals, _ = heads(0)
    run = jax.jit(lambda seed: attention(reals, {}, dropout=0.5, seed=seed))
    assert (run(make(1)) == run(make(1))).all()
    assert (run(make(1)) != run(make(2))).any()
    if make in (jnp.int32, jnp.int64):
        assert_same(run(make(-3)), unspool.attention(**reals, dropout=0.5, seed=-3))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"x": np.zeros((6, 4, 5))},
            ValueError,
            "lstm: x has 5 features, but weight_ih_l0 expects 6",
        ),
        ({"x": jnp.zeros((6, 4, 6), jnp.bfloat16)}, ValueError, "is float64, but x is bfloat16"),
        ({"x": np.zeros((6, 4, 6), int)}, ValueError, "x is int64, but must"),
        ({"x": [1.0]}, TypeError, "x is a list"),
        ({"weights": {"kernel": np.zeros(1)}}, ValueError, "unknown name 'kernel'"),
        ({"resets": np.zeros((4, 6))}, ValueError, r"resets has shape \[4, 6\]"),
        ({"lengths": [1, 2, 3, 7]}, ValueError, "lengths.* 7"),
        ({"lengths": jnp.ones(4)}, TypeError, "lengths takes integers"),
        ({"dropout": 0.1}, ValueError, "dropout needs a seed"),
        ({"reset": None}, TypeError, "unexpected keyword argument 'reset'"),
    ],
)
def test_a_mistake_is_found_while_tracing(changes, error, message):
    reals, _ = network(0)
    given = {"x": reals["x"], "weights": reals["weights"]} | changes
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: unspool.jax.lstm(**given))


def test_an_engines_refusal_comes_through_xla():
    with pytest.raises(Exception, match=r"lstm: .*'fastest'"):
        jax.block_until_ready(recurrent(*network(0), engine="fastest"))


def test_a_derivative_that_we_lack_is_an_error_and_never_zero():
    reals, _ = heads(0)
    with pytest.raises(NotImplementedError, match="the mask has no gradient"):
        jax.grad(lambda mask: score(attention(reals, {"mask": mask})))(jnp.zeros((5, 7)))
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda r: attention(r, {}), [reals], [reals])
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda r: score(jax.grad(lambda r: score(attention(r, {})))(r)))(reals)
