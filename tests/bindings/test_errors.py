"""Bad input gets an error that names the cause."""

import resource
from pathlib import Path

import numpy as np
import pytest
from cases import Attention, Rnn, verify, weights_in
from targets import CPU, Target, on

import unspool

CASE = Rnn(layers=2)
DATA = CASE.upload(CPU[1], CASE.draw(CPU[1]))
X, WEIGHTS = DATA["x"], weights_in(DATA)
Q = np.ones((2, 4, 5, 8), np.float32)


def zeros(*shape):
    """Of any size, in no memory."""
    return np.broadcast_to(np.float32(0), shape)


def without(name):
    return {other: weight for other, weight in WEIGHTS.items() if other != name}


def by_message(cases):
    return pytest.mark.parametrize(
        ("arguments", "kind", "message"), cases, ids=[case[2] for case in cases]
    )


@by_message(
    [
        ({"x": zeros(5, 3, 300)}, ValueError, "x has 300 features, but weight_ih_l0 expects 6"),
        ({"x": X[0]}, ValueError, "x has shape [3, 6], but should have 3 dimensions"),
        ({"x": X[None, None]}, ValueError, "x has 5 dimensions"),
        ({"x": X.astype(np.float64)}, ValueError, "weight_ih_l0 is float32, but x is float64"),
        ({"x": X.astype(np.int32)}, ValueError, "x is int32"),
        ({"x": X > 0}, ValueError, "x is bool"),
        ({"x": X.astype(">f4")}, ValueError, "x cannot be used"),
        ({"x": X.tolist()}, TypeError, "x is a list"),
        ({"x": zeros(2**30, 3, 6)}, ValueError, "x is too large"),
        ({"x": zeros(2**22, 2**22, 6)}, ValueError, "the problem is too large"),
        (
            {"x": np.frombuffer(bytes(361), np.float32, offset=1).reshape(5, 3, 6)},
            ValueError,
            "x is not aligned",
        ),
        (
            {"x": np.lib.stride_tricks.as_strided(X, strides=(2**60, 24, 4))},
            ValueError,
            "x has strides",
        ),
        ({"state": (zeros(1, 3, 8), None)}, ValueError, "h0 has shape [1, 3, 8], but should"),
        ({"state": zeros(2, 3, 8)}, TypeError, "state must be the pair (h0, c0)"),
        ({"lengths": [1, 2]}, ValueError, "lengths has 2 entries, but the batch has 3"),
        ({"lengths": [1, 6, 2]}, ValueError, "lengths[1] is 6, but must be from 0 to 5"),
        ({"lengths": [1, 2, -1]}, ValueError, "lengths[2] is -1"),
        ({"lengths": [1, 2, 2**70]}, ValueError, "overflows 64 bits"),
        ({"lengths": np.ones(3)}, TypeError, "lengths takes integers, not 1.0"),
        ({"lengths": 3}, TypeError, "lengths must have one integer a sequence"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"dropout": np.nan}, ValueError, "dropout is nan"),
        ({"dropout": "0.1"}, TypeError, "dropout must be a number"),
        ({"seed": 0.5}, TypeError, "seed must be an integer"),
        ({"tape": True}, TypeError, "tape must be an unspool.Tape"),
        ({"weights": {}}, ValueError, "weight_ih_l0 is missing"),
        ({"weights": [*WEIGHTS.values()]}, TypeError, "weights must map names"),
        ({"weights": without("weight_hh_l1")}, ValueError, "weight_hh_l1 is missing"),
        ({"weights": without("bias_hh_l1")}, ValueError, "bias_hh_l1 is missing"),
        ({"weights": WEIGHTS | {"lstm.bias_ih_l0": X}}, ValueError, "name 'lstm.bias_ih_l0'"),
        ({"weights": WEIGHTS | {"bias_ih_l9999999999": X}}, ValueError, "weight_ih_l2 is missing"),
        ({"weights": WEIGHTS | {"weight_hr_l1": zeros(4, 8)}}, ValueError, "weight_hr_l0 is not"),
        ({"weights": WEIGHTS | {"weight_hr_l0": zeros(8, 8)}}, ValueError, "to a smaller one"),
        ({"weights": WEIGHTS | {"weight_hh_l0": zeros(24, 8)}}, ValueError, "24 rows, but 4 gates"),
        ({"weights": WEIGHTS | {"weight_ih_l1": zeros(32, 6)}}, ValueError, "should have [32, 8]"),
        ({"engine": "fast"}, ValueError, "there is no engine 'fast'"),
        ({"engine": "cpu:fast"}, ValueError, "there is no engine 'cpu:fast'"),
        ({"engine": "cudnn"}, unspool.UnsupportedError, "cudnn: "),
        ({"engine": "cuda"}, unspool.UnsupportedError, "cuda: "),
        (
            {"x": X.astype("f2"), "weights": {n: w.astype("f2") for n, w in WEIGHTS.items()}},
            unspool.UnsupportedError,
            "cpu: it takes float32 or float64",
        ),
    ]
)
def test_lstm(arguments, kind, message):
    with pytest.raises(kind, match=r"^lstm: ") as raised:
        unspool.lstm(**{"x": X, "weights": WEIGHTS} | arguments)
    assert message in str(raised.value)


@by_message(
    [
        ({"q": Q[0]}, ValueError, "q has shape [4, 5, 8], but should have 4 dimensions"),
        ({"k": Q[:1]}, ValueError, "q has a batch of 2, but k of 1"),
        ({"k": Q[..., :4]}, ValueError, "q has head size 8, but k 4"),
        ({"v": Q[:, :, :3]}, ValueError, "v has shape [2, 4, 3, 8]"),
        ({"v": None}, ValueError, "v is missing"),
        ({"v": np.ma.array(Q, mask=True)}, ValueError, "v cannot be used: it has masked values"),
        ({"k": Q[:, :3], "v": Q[:, :3]}, ValueError, "4 heads, which is not a multiple of k's 3"),
        ({"v": Q.astype("f8")}, ValueError, "v is float64, but q is float32"),
        ({"mask": zeros(5, 4)}, ValueError, "does not broadcast to [2, 4, 5, 5]"),
        ({"mask": np.zeros((5, 5))}, ValueError, "mask is float64"),
        ({"window": (-1, 0)}, ValueError, "left side is negative"),
        ({"window": 4}, TypeError, "window must be the pair (left, right)"),
        ({"kv_lengths": [5, 6]}, ValueError, "kv_lengths[1] is 6"),
        ({"q_lengths": [5]}, ValueError, "q_lengths has 1 entries"),
        ({"scale": np.inf}, ValueError, "scale is inf"),
        (dict.fromkeys("qkv", zeros(1, 1, 2**28, 8)), ValueError, "the problem is too large"),
    ]
)
def test_attention(arguments, kind, message):
    with pytest.raises(kind, match=r"^attention: ") as raised:
        unspool.attention(**dict.fromkeys("qkv", Q) | arguments)
    assert message in str(raised.value)


def test_nonlinearity():
    with pytest.raises(ValueError, match="nonlinearity is 'gelu'"):
        unspool.rnn(X, WEIGHTS, nonlinearity="gelu")


def test_a_tape_survives_bad_arguments_and_serves_once():
    tape = unspool.Tape()
    with pytest.raises(ValueError, match="the tape is empty"):
        unspool.lstm_backward(tape, None)
    y, _ = unspool.lstm(X, WEIGHTS, tape=tape)
    with pytest.raises(ValueError, match=r"recorded by lstm\(\)"):
        unspool.gru_backward(tape, y)
    with pytest.raises(ValueError, match=r"lstm_backward: dy has shape \[4, 3, 8\]"):
        unspool.lstm_backward(tape, y[1:])
    assert np.isfinite(unspool.lstm_backward(tape, y).x).all()
    with pytest.raises(ValueError, match="the tape is empty"):
        unspool.lstm_backward(tape, y)


@pytest.fixture
def limited_address_space():
    """A kernel that overcommits would grant any amount, and kill the process on first use."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**34, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@on([CPU[1], Target("cudnn")])
def test_too_little_memory_for_the_tape(target, monkeypatch, request):
    """The output takes 512 MB, untouched, and the tape a thousand times that."""
    monkeypatch.undo()
    if not target.on_gpu:
        request.getfixturevalue("limited_address_space")
    case = Rnn("tanh", 1, 1, 1, 64, layers=500, state=False)
    arrays = case.upload(target, case.draw(target))
    arrays["x"] = np.broadcast_to(arrays["x"], (2**11, 2**10, 1))
    with pytest.raises(MemoryError, match=r"could not allocate \d+ bytes"):
        case.forward(target, arrays, tape=unspool.Tape(), tune=False)
    verify(Rnn(), target, tune=False)


@on([Target("cuda")])
def test_data_on_the_gpu_never_runs_on_the_cpu(target):
    q = target.put(Q)
    with pytest.raises(unspool.UnsupportedError, match="cpu: the data is on cuda:0"):
        unspool.attention(q, q, q, engine="cpu")
    with pytest.raises(ValueError, match="k is on cpu, but q on cuda:0"):
        unspool.attention(q, Q, q)


@on([Target("cudnn", "float16")])
def test_a_named_engine_runs_or_says_why_not(target):
    case = Attention(size=20, value_size=20)
    with pytest.raises(unspool.UnsupportedError, match=r"cudnn: .*(multiple of 8|no fused|sm_80)"):
        case.forward(target, case.upload(target, case.draw(target)))
