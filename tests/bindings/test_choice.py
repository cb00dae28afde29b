"""Which engine runs, and when it is timed. A history lasts as long as its process, so each test
has sizes of its own."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from audit import RnnProblem
from cases import Attention, Rnn, verify
from targets import ARCHITECTURE, HALVES, Target, each, on

import unspool

HALF = Target(None, "float16")


def in_new_process(script, **variables):
    environment = os.environ | variables
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment, check=True
    )


def engines_used(case, target, calls, **options):
    """In order of first use. It stops once cuDNN has run."""
    arrays, used = case.upload(target, case.draw(target)), {}
    for _ in range(calls):
        case.forward(target, arrays, **options)
        used[unspool.last_engine()] = None
        if unspool.last_engine().startswith("cudnn"):
            break
    return list(used)


def slow_stream(hidden):
    """In exact float32, cuDNN's persistent algorithms run it many times as fast as any other."""
    return Rnn("gru", 2000, 1, 16, hidden, packed=True)


@on([HALF])
def test_problems_that_are_seen_a_few_times_never_open_cudnn(target):
    in_new_process("""
import cupy, unspool
for dtype in ("float16", "float32") * 3:
    def draw(*shape):
        return (cupy.random.rand(*shape) / shape[-1]).astype(dtype)
    for steps, batch, hidden in ((100, 1, 256), (100, 33, 256), (20, 4, 2048)):
        weights = {"weight_ih_l0": draw(3 * hidden, 16), "weight_hh_l0": draw(3 * hidden, hidden)}
        weights |= {"bias_ih_l0": draw(3 * hidden), "bias_hh_l0": draw(3 * hidden)}
        y, _ = unspool.gru(draw(steps, batch, 16), weights, tape=(tape := unspool.Tape()))
        unspool.gru_backward(tape, y)
    for keys in range(2000, 2010):
        unspool.attention(draw(1, 8, 1, 64), *draw(2, 1, 8, keys, 64))
assert "libcudnn" not in open("/proc/self/maps").read()
""")


@on([Target(None)])
def test_a_problem_that_keeps_coming_back_gets_the_fastest(target):
    first, then = engines_used(slow_stream(96), target, 100)
    assert first == "cuda:stepwise"
    assert then.startswith("cudnn")
    assert engines_used(slow_stream(96), target, 1) == [then]


@on([HALF])
def test_attention_that_keeps_coming_back_gets_a_plan(target):
    """cuDNN is tried once that would be repaid. Which side then wins is for the timing to say."""
    in_new_process("""
import cupy, unspool
q, k, v = cupy.random.rand(3, 1, 16, 4096, 64).astype("float16")
for calls, is_open in ((10, False), (3000, True)):
    for _ in range(calls):
        unspool.attention(q, k, v)
    assert ("libcudnn" in open("/proc/self/maps").read()) == is_open
""")


@on([Target(None)])
def test_tuning_on_request_is_at_once_and_is_remembered(target):
    case = slow_stream(128)
    (best,) = engines_used(case, target, 1, tune=True)
    assert best.startswith("cudnn:persist")
    assert engines_used(case, target, 1) == [best]


@on([Target(None)])
def test_without_tuning_the_rule_alone_decides(target):
    case = slow_stream(64)
    assert engines_used(case, target, 1, tune=True)[0].startswith("cudnn")
    assert engines_used(case, target, 30, tune=False) == ["cuda:stepwise"]


@on([Target("cudnn", "float16")])
def test_naming_cudnn_finds_its_best_algorithm(target):
    case = slow_stream(128)
    assert engines_used(case, target, 1)[0].startswith("cudnn:persist")
    assert engines_used(case, target, 1, tune=False) == ["cudnn:standard"]


@on([HALF, Target(None), Target(None, tf32=True)])
def test_determinism_keeps_our_kernels_whatever_was_timed(target):
    case = slow_stream(160)
    engines_used(case, target, 1, tune=True)
    sweeps = ARCHITECTURE >= 80 and (target.tf32 or target.dtype != "float32")
    used = engines_used(case, target, 30, deterministic=True, tune=True)
    assert used == ["cuda" if sweeps else "cuda:stepwise"]


@on([HALF])
def test_a_seed_keeps_its_attention_mask_whatever_is_timed(target):
    case = Attention(2, 8, 8, 1024, 1024, 64, 64, options={"dropout": 0.1})
    assert engines_used(case, target, 2, tune=True) == ["cuda"]


@on([Target(None, "bfloat16")])
def test_bfloat16_is_served_whether_or_not_this_cudnn_has_it(target):
    verify(Rnn(projection=4), target, tune=True)
    if RnnProblem(dtype="bfloat16").ask().library:
        with pytest.raises(unspool.UnsupportedError, match=r"cudnn: .* no bfloat16"):
            verify(Rnn(), target, engine="cudnn")


@on([Target(None)])
def test_more_steps_than_cudnn_takes(target):
    case = Rnn("gru", 2**16, 1, 2, 4)
    data = case.draw(target)
    found = case.download(target, case.train(target, case.upload(target, data), tune=True))
    exact = Target("cpu", "float64")
    target.check(found, case.train(exact, data))


@on(each(None, *HALVES))
@pytest.mark.parametrize("low", ["-1e9", "lowest"])
def test_rows_that_an_additive_mask_lowers_whole_have_one_answer(target, low):
    import ml_dtypes

    case = Attention(queries=128, keys=128, mask="additive", mask_shape=(2, 1, 128, 128))
    data = case.draw(target)
    lowest = float(ml_dtypes.finfo(target.numpy_dtype).min)
    data["mask"][:, :, 100:] = target.round(
        np.array(lowest if low == "lowest" else max(-1e9, lowest))
    )
    arrays = case.upload(target, data)
    ours = case.download(target, case.train(target, arrays, engine="cuda"))
    assert all(np.isfinite(values).all() for values in ours.values())
    target.check(case.download(target, case.train(target, arrays, tune=True)), ours)
    for run in (case.forward, case.train):
        found = run(replace(target, cudnn_first=True), arrays)
        target.check(case.download(target, found), {name: ours[name] for name in found})
    assert unspool.last_engine() == "cuda"


@on([Target(None, tf32=True)])
def test_nvidias_override_turns_tf32_off(target):
    script = """
from cases import *
from targets import Target
for case in (Rnn("lstm", 8, 16, 64, 64), Rnn("gru", 1, 16, 64, 64), Attention()):
    verify(case, Target(None), tf32=True)
"""
    in_new_process(script, NVIDIA_TF32_OVERRIDE="0")
