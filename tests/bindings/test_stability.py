"""What the release test repeats with new seeds: the places where cuDNN has been flaky before."""

import os

import numpy as np
import pytest
from cases import Attention, Rnn, verify
from targets import CPU, CUDNN_FIRST, Target, on

pytestmark = pytest.mark.flake

SEED = int(os.environ.get("CUDNN_MATRIX_SEED", "0"))


@on([CPU[1], Target("cudnn", "float32"), Target("cudnn", "float16")])
@pytest.mark.parametrize("ragged", [False, True], ids=["full", "ragged"])
def test_bidirectional_lstm(target, ragged):
    lengths = np.random.default_rng(SEED).integers(0, 9, 8).tolist() if ragged else None
    verify(Rnn("lstm", 8, 8, 32, 64, 2, True, lengths=lengths, seed=SEED), target, tune=False)


@on([CPU[1], CUDNN_FIRST[0]])
def test_causal_attention(target):
    case = Attention(queries=128, keys=128, options={"causal": True}, seed=SEED)
    verify(case, target)
