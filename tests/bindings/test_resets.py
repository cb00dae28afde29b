"""Resets within a sequence, against the reference and against separate calls."""

from dataclasses import replace

import numpy as np
import pytest
from cases import Rnn, verify, weights_in
from targets import CPU, OWN_RECURRENT, RECURRENT, STEPWISE, Target, each, on

import unspool

ENGINES = [CPU[0], Target("cudnn:standard", "float64"), OWN_RECURRENT[0], STEPWISE[0]]


def with_resets(case, share):
    marks = np.random.default_rng(case.seed).random((case.steps, case.batch)) < share
    return replace(case, resets=marks)


@on(RECURRENT)
@pytest.mark.parametrize("seed", range(18))
def test_random_problem(target, seed):
    verify(with_resets(Rnn.random(seed), 0.25), target)


@on([*CPU, *each(None, "float32", "float16"), OWN_RECURRENT[0]])
@pytest.mark.parametrize("share", [0, 0.02, 1])
def test_rollout_long_enough_for_threads_and_probes(target, share):
    verify(with_resets(Rnn("lstm", 130, 8, 24, 64), share), target, tune=True)


@on(ENGINES)
def test_episodes_run_as_if_apart(target):
    case = Rnn("gru", 7, 1, layers=2, bidirectional=True, resets=np.eye(7, 1, -3, dtype=bool))
    data = case.draw(target)
    found = case.download(target, case.forward(target, case.upload(target, data)))
    forwards = np.array([1.0, 0, 1, 0])[:, None, None]
    early, late = (
        unspool.gru(data["x"][steps], weights_in(data), data["h0"] * kept)
        for steps, kept in ((slice(3), forwards), (slice(3, None), 1 - forwards))
    )
    y, h = np.concatenate([early[0], late[0]]), np.where(forwards, late[1], early[1])
    target.check(found, {"y": y, "h": h})


@on(ENGINES)
def test_nothing_crosses_a_reset_not_even_nan(target):
    case = Rnn(steps=6, batch=2, layers=2, resets=np.zeros((6, 2), bool))
    case.resets[0, 0] = case.resets[3, 1] = True
    data = case.draw(target)
    expected = case.expect(data)
    data["h0"][:, 0] = data["c0"][:, 0] = data["x"][:3, 1] = np.nan
    found = case.download(target, case.train(target, case.upload(target, data)))
    target.check({"y": found["y"][3:]}, {"y": expected["y"][3:]})
    target.check({"x": found["x"][3:]}, {"x": expected["x"][3:]})
    assert not found["h0"][:, 0].any()
    assert not found["c0"][:, 0].any()


@on(ENGINES)
def test_resets_past_the_end_are_ignored(target):
    case = Rnn(bidirectional=True, lengths=[2, 0, 5])
    data = case.draw(target)
    marked = replace(case, resets=np.arange(5)[:, None] >= case.lengths)
    found = marked.train(target, marked.upload(target, data))
    target.check(case.download(target, found), case.expect(data))


@pytest.mark.parametrize(
    ("resets", "error", "message"),
    [
        (np.zeros((3, 5), bool), ValueError, r"resets has shape \[3, 5\], but should have \[5, 3"),
        (np.zeros((5, 3), complex), ValueError, "resets is complex128"),
        ([[False] * 3] * 5, TypeError, "resets is a list"),
    ],
)
def test_wrong_resets(resets, error, message):
    case, target = Rnn(), CPU[0]
    with pytest.raises(error, match=message):
        case.forward(target, case.draw(target), resets=resets)
