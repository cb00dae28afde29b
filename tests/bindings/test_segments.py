"""Attention within segments."""

from dataclasses import replace

import numpy as np
import pytest
from cases import Attention, verify
from targets import ATTENTION, CPU, Target, on

import unspool

BOTH = [CPU[1], Target("cuda", "float16")]


def packed(rng, batch, length):
    """Neighbours, of a mean length between 1 and 250."""
    return np.cumsum(rng.random((batch, length)) < 2 ** -rng.uniform(0, 8), axis=1)


@on(ATTENTION)
@pytest.mark.parametrize("seed", range(16))
def test_random_problem(target, seed):
    """In every fourth, a number comes back after others."""
    rng, case = np.random.default_rng(seed), Attention.random(seed)
    length = max(case.queries, case.keys) * (1 + seed % 3)
    segments = packed(rng, case.batch, length)
    segments = (segments if seed % 4 else segments % 3).astype([np.int32, np.int64][seed % 2])
    shape = (length, length) if case.mask else ()
    verify(replace(case, queries=length, keys=length, mask_shape=shape, segments=segments), target)


@on(BOTH)
def test_numbers_are_compared_in_all_their_bits(target):
    numbers = np.array([0, 2**32, -(2**63), 2**63 - 1, -1, 2**53, 2**53 + 1])
    verify(Attention(1, keys=70, segments=numbers.repeat(10)[None]), target)


@on(BOTH)
def test_one_row_may_serve_the_batch(target):
    case = Attention(keys=70, segments=np.tile(np.arange(70) // 9, (2, 1)))
    data = case.draw(target)
    arrays = case.upload(target, data)
    arrays["segments"] = np.broadcast_to(arrays["segments"][:1], (2, 70))
    target.check(case.download(target, case.train(target, arrays)), case.expect(data))


@on([Target(None, "bfloat16")])
def test_the_default_takes_them_on_a_gpu(target):
    segments = packed(np.random.default_rng(0), 2, 256)
    verify(Attention(queries=256, keys=256, segments=segments), target, tune=True)


@pytest.mark.parametrize(
    ("segments", "keys", "cause"),
    [
        (np.zeros((2, 5), np.float32), 5, "segments is float32, but must be integers"),
        (np.zeros((2, 4), np.int32), 5, r"segments has shape \[2, 4\], but should have \[2, 5\]"),
        (np.zeros((2, 5), np.int32), 6, "as many keys as queries"),
    ],
)
def test_what_is_wrong_is_named(segments, keys, cause):
    q, k = (np.zeros((2, 1, length, 4), np.float32) for length in (5, keys))
    with pytest.raises(ValueError, match=cause):
        unspool.attention(q, k, k, segments=segments)
