"""Lengths, resets and seeds as arrays: of any type, and on the GPU with no wait."""

from dataclasses import replace

import numpy as np
import pytest
from cases import Attention, Rnn, verify
from targets import CPU, CUDNN_FIRST, OWN_RECURRENT, STEPWISE, Target, each, on

import unspool

ENGINES = [CPU[0], Target("cudnn:standard", "float64"), OWN_RECURRENT[0], STEPWISE[0]]
ON_GPU = ENGINES[1:]
ATTENTION = [*each("cuda", "float64", "float16"), *CUDNN_FIRST]


def beside(target, values, dtype=None):
    if not target.on_gpu:
        return np.asarray(values, dtype)
    import cupy

    return cupy.asarray(np.asarray(values, dtype))


def ragged(seed, steps=37, batch=7):
    rng = np.random.default_rng(seed)
    return Rnn(
        ["lstm", "gru"][seed % 2], steps, batch, 5, 24, 2, bidirectional=True, dropout=0.25,
        lengths=rng.integers(0, steps + 1, batch).tolist(), seed=seed,
        resets=rng.random((steps, batch)) < 0.15,
    )  # fmt: skip


@on(ENGINES)
@pytest.mark.parametrize(
    ("marks", "counts"),
    [("?", "i8"), ("u1", "i4"), ("i8", "u1"), ("f2", "i2"), ("f4", "u4"), ("f8", "i1")],
)
def test_masks_of_each_type(target, marks, counts):
    case = ragged(ord(marks[-1]))
    # A negative zero is no mark, and any other number is one.
    resets = np.where(case.resets, 0.25 if marks[0] == "f" else 2, -0.0).T.astype(marks, "C")
    lengths, seed = beside(target, case.lengths, counts), beside(target, [case.seed], np.int64)
    verify(case, target, resets=beside(target, resets).T, lengths=lengths, seed=seed)


@on(ON_GPU)
@pytest.mark.parametrize("lengths", ["host", "gpu", None])
@pytest.mark.parametrize("resets", ["host", "gpu", None])
def test_each_mask_may_lie_on_either_side(target, lengths, resets):
    case = ragged(1, steps=31)
    case.lengths, case.resets = lengths and case.lengths, resets and case.resets
    given = {"lengths": beside(target, case.lengths)} if lengths == "gpu" else {}
    verify(case, target, **given, **{"resets": case.resets} if resets == "host" else {})


@on(ON_GPU[1:])
def test_a_length_on_the_gpu_counts_as_the_nearest_in_range(target):
    verify(Rnn(lengths=[5, 0, 5]), target, lengths=beside(target, [6, -3, 2**40]))


@on(ATTENTION)
@pytest.mark.parametrize("seed", range(12))
def test_attention_with_lengths_on_the_gpu(target, seed):
    rng = np.random.default_rng(seed)
    options = {
        "q_lengths": [70, *rng.integers(0, 71, 2).tolist(), 0, 33],
        "kv_lengths": [0, *rng.integers(0, 91, 2).tolist(), 5, 90],
    }
    moved = [list(options), ["q_lengths"], ["kv_lengths"]][seed % 3]
    options = {name: options[name] for name in moved} if seed >= 6 else options
    shape = [{}, {"causal": True}, {"causal": True, "window": (9, None)}, {}][seed % 4]
    case = Attention(batch=5, heads=4, options=options | shape, seed=seed)
    verify(case, target, **{name: beside(target, options[name]) for name in moved})


@on([CPU[0], *ATTENTION[:2]])
def test_attention_with_a_seed_in_an_array(target):
    case = Attention(options={"dropout": 0.3}, seed=11)
    verify(case, target, seed=beside(target, 11, np.int64))


@pytest.mark.parametrize("seed", [np.zeros(2, np.int64), np.zeros(1, np.int32), np.zeros(1)])
def test_a_wrong_seed(seed):
    case = Rnn(dropout=0.5)
    with pytest.raises(ValueError, match="lstm: seed must be an integer, or one int64 on "):
        case.forward(CPU[0], case.draw(CPU[0]), seed=seed)


@on([Target(None, "float16"), Target(None, "float64")])
@pytest.mark.parametrize("operator", ["rnn", "attention"])
def test_a_graph_follows_new_masks_and_seeds(target, operator):
    import cupy

    def problem(seed):
        if operator == "rnn":
            case = replace(ragged(seed), cell="lstm")
            return case, {"lengths": case.lengths, "resets": case.resets, "seed": seed}
        lengths = {"q_lengths": [70 - 9 * seed, 3], "kv_lengths": [30 * seed, 90]}
        case = Attention(options=lengths | {"dropout": 0.2}, seed=seed)
        return case, lengths | {"seed": seed}

    first, masks = problem(0)
    data = first.draw(target)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = {name: target.put(values) for name, values in data.items()}
        given = {name: beside(target, values) for name, values in masks.items()}
        first.train(target, arrays, **given)
        stream.begin_capture()
        try:
            found = first.train(target, arrays, **given)
        finally:
            graph = stream.end_capture()
        for case, masks in map(problem, (1, 2)):
            for name, values in masks.items():
                given[name][...] = beside(target, values)
            graph.launch(stream)
            target.check(case.download(target, found), case.expect(data))


@on(ON_GPU[:1])
def test_cudnn_says_that_a_graph_cannot_bring_it_the_masks(target):
    import cupy

    case = ragged(0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = case.upload(target, case.draw(target))
        case.forward(target, arrays)
        stream.begin_capture()
        try:
            with pytest.raises(
                unspool.UnsupportedError, match="reads lengths and resets on the host"
            ):
                case.forward(target, arrays)
        finally:
            stream.end_capture()
