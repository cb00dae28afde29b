"""What is particular to the cuda engine's recurrent kernels."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cases import Rnn, verify, weights_in
from targets import ARCHITECTURE, OWN_RECURRENT, TILED, error, on

import unspool

HALF = OWN_RECURRENT[0]
# On Hopper, the weights of these fit in a block, in a cluster, and only in the grid.
REACHES = pytest.mark.parametrize("hidden", [64, 256, 640], ids=["block", "cluster", "grid"])


@on(OWN_RECURRENT)
@pytest.mark.parametrize("seed", range(18))
def test_single_step(target, seed):
    if ARCHITECTURE < 80:
        pytest.skip("the kernel needs sm_80")
    case = replace(Rnn.random(seed), steps=1, projection=0, lengths=None, dropout=0.0)
    if seed >= 12:
        case = replace(case, batch=37, input=520, hidden=264)
    data = case.draw(replace(target, engine=None))
    arrays = case.upload(target, data)
    if seed % 4 == 1:
        arrays["x"] = target.put(np.repeat(target.get(arrays["x"]), 2, axis=2))[..., ::2]
    found = case.download(target, case.forward(target, arrays))
    target.check_engine()
    expected = case.expect(data)
    target.check(found, {name: expected[name] for name in found})


@on(OWN_RECURRENT)
@pytest.mark.parametrize("seed", range(32))
def test_random_size(target, seed):
    """Sizes spread over all the ways to divide a layer, with more steps than a mailbox holds."""
    rng = np.random.default_rng(seed)
    hidden = int(2 ** rng.uniform(5, 9.7))
    batch = int(2 ** rng.uniform(0, 14.5 - np.log2(hidden)))
    steps = 40 if seed % 4 < 2 else int(rng.integers(1, 9))
    case = replace(
        Rnn.random(seed),
        cell=["lstm", "gru"][seed % 2], steps=steps, batch=batch, hidden=hidden, projection=0,
        layers=1 + (hidden < 200),
        lengths=rng.integers(0, steps + 1, batch).tolist() if seed % 3 == 0 else None,
        resets=rng.random((steps, batch)) < 0.1 if seed % 5 < 2 else None,
    )  # fmt: skip
    verify(case, target)


@on(OWN_RECURRENT)
@pytest.mark.parametrize("seed", range(16))
def test_layers_that_run_at_once(target, seed):
    """Small layers in one direction, whose input may be narrower or wider than they are."""
    rng = np.random.default_rng(seed)
    steps, batch, hidden = (
        int(rng.integers(30, 60)),
        int(2 ** rng.uniform(0, 5)),
        int(rng.integers(8, 200)),
    )
    case = replace(
        Rnn.random(seed),
        cell=["lstm", "gru"][seed % 2], steps=steps, batch=batch, hidden=hidden, projection=0,
        input=int(rng.integers(1, 1.5 * hidden)), layers=[2, 3, 4, 6][seed // 4],
        bidirectional=False, dropout=0.0,
        lengths=rng.integers(0, steps + 1, batch).tolist() if seed % 3 == 0 else None,
        resets=rng.random((steps, batch)) < 0.1 if seed % 5 < 2 else None,
    )  # fmt: skip
    verify(case, target)


@on([HALF])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_an_infinite_input_saturates_the_gates(target, cell):
    case = Rnn(cell, 40, 2, 8, 32, 2)
    data = case.draw(target)
    arrays = case.upload(target, data)
    arrays["x"][3, 1, 5], data["x"][3, 1, 5] = np.inf, 1e9
    with np.errstate(over="ignore"):
        expected = case.expect(data)
    found = case.download(target, case.forward(target, arrays))
    target.check(found, {name: expected[name] for name in found})


@on(TILED)
@pytest.mark.parametrize(
    "case",
    [
        Rnn("lstm", 3, 1100, 16, 96, bidirectional=True),
        Rnn("gru", 3, 700, 16, 130, lengths=[3, 1, 0, 2] * 175),
        Rnn("lstm", 3, 40, 16, 1200, 1, projection=200),
        Rnn("tanh", 5, 33, 16, 1000, 2),
    ],
    ids=["wide", "wide-and-odd", "projected", "plain"],
)
def test_the_tiled_loop(target, case):
    verify(case, target)


@on([HALF])
def test_weights_that_do_not_fit_on_the_chip(target):
    verify(Rnn("gru", 3, 5, 4, 2600), target)


@on([HALF])
def test_more_groups_than_run_at_once(target):
    verify(Rnn("lstm", 3, 70, 8, 768, bidirectional=True), target)


@on(OWN_RECURRENT[::2])
@pytest.mark.parametrize(
    "case",
    [
        Rnn("gru", 70, 30, 5, 7, 2, bidirectional=True),
        Rnn("gru", 2, 3, 2051, 685, bidirectional=True),
    ],
    ids=["many-rows", "many-features"],
)
def test_odd_sizes_whose_products_are_padded(target, case):
    verify(case, target)


def check_error_beside_cudnn(target, case, data):
    peer = replace(target, engine="cudnn:standard").require()
    expected, arrays = case.expect(data), case.upload(target, data)
    ours, theirs = (case.download(side, case.train(side, arrays)) for side in (target, peer))
    ratios = {n: error(ours[n], expected[n]) / error(theirs[n], expected[n]) for n in expected}
    assert all(ratio <= 2 for ratio in ratios.values()), ratios


@on(OWN_RECURRENT)
@pytest.mark.parametrize(
    "case",
    [
        Rnn("lstm", 20, 32, 128, 256, 2, bidirectional=True),
        Rnn("gru", 20, 16, 128, 640),
        Rnn("lstm", 1024, 16, 64, 128),
        Rnn("gru", 1024, 16, 64, 128),
        Rnn("lstm", 64, 16, 64, 128, 2),
        Rnn("lstm", 32, 16, 64, 512, projection=128),
    ],
    ids=["lstm", "gru", "long-lstm", "long-gru", "stacked", "projected"],
)
def test_error_is_at_most_twice_cudnns(target, case):
    """cuDNN projects its input in chunks of 32 steps, and may do a short last one without TF32.
    The long cases have none, so that the final states of both sides are of one precision."""
    check_error_beside_cudnn(target, case, case.draw(target))


@on(OWN_RECURRENT)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_error_of_a_thousand_steps_is_at_most_twice_cudnns(target, cell):
    """TF32 holds float16's values exactly. So the projection adds no error on either side, however
    its last chunk is done, and hides none of the time loop's."""
    case = Rnn(cell, 1000, 16, 64, 128)
    check_error_beside_cudnn(target, case, case.draw(HALF if target.tf32 else target))


@on([HALF])
@pytest.mark.parametrize(
    "options",
    [
        {"hidden": 64},
        {"hidden": 256},
        {"hidden": 640},
        {"hidden": 128, "layers": 3},
        {"hidden": 640, "projection": 128},
    ],
    ids=["block", "cluster", "grid", "stacked", "tiled"],
)
def test_a_thousand_repeats_beside_a_busy_stream_give_the_same_bits(target, options):
    """The other stream runs large products, and kernels of ours that want the whole GPU too."""
    import cupy

    case, rival = Rnn("lstm", 36, 12, 32, packed=True, **options), Rnn("gru", 8, 16, 32, 768)
    arrays, rivals = (each.upload(target, each.draw(target)) for each in (case, rival))
    matrix = cupy.ones((2048, 2048), cupy.float32)
    first = case.train(target, arrays)
    differences = cupy.zeros((), cupy.int64)
    cupy.cuda.Device().synchronize()
    own, busy = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for _ in range(1000):
        with busy:
            matrix @ matrix
            rival.train(target, rivals)
            matrix @ matrix
        with own:
            found = case.train(target, arrays)
            for name in ("y", "x", "h0", "weight_hh_l0", "bias_ih_l0"):
                differences += (found[name] != first[name]).sum()
    cupy.cuda.Device().synchronize()
    assert differences == 0


@on([HALF])
@REACHES
def test_a_nan_with_all_bits_set_stays_in_its_sequence(target, hidden):
    """A mailbox marks its empty places with those bits, so one that was sent would hang."""
    case = Rnn("lstm", 40, 3, 8, hidden, 2)
    arrays = case.upload(target, case.draw(target))
    arrays["h0"].view(np.uint16)[0, 1] = 0xFFFF
    found = case.download(target, case.train(target, arrays))
    for name in ("y", "x"):
        assert np.isnan(found[name][:, 1]).all()
        assert np.isfinite(found[name][:, [0, 2]]).all()


@on([HALF])
def test_a_gradient_may_be_broadcast(target):
    import cupy

    case = Rnn("gru", layers=2)
    data = case.draw(target)
    data["dy"] = np.broadcast_to(data["dy"][:1], data["dy"].shape)
    arrays, tape = case.upload(target, data), unspool.Tape()
    arrays["dy"] = cupy.broadcast_to(arrays["dy"][:1], data["dy"].shape)
    found = case.forward(target, arrays, tape=tape) | case.backward(tape, arrays, weights=False)
    expected = case.expect(data)
    assert not weights_in(found)
    target.check(case.download(target, found), {name: expected[name] for name in found})


@on([HALF])
def test_it_needs_no_cudnn(target, tmp_path):
    Rnn().draw(target)
    script = """
from cases import *
from targets import INFO, Target
assert INFO.engines["cudnn"] and not INFO.engines["cuda"]
case, target = Rnn(), Target("cuda", "float16")
verify(case, target, engine=None)
assert "libcudnn" not in open("/proc/self/maps").read()
"""
    hidden = os.environ | {"UNSPOOL_CUDNN_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=hidden, check=True
    )
