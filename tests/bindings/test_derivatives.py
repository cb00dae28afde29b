"""Gradients against finite differences, so that no backward formula is taken on trust."""

import numpy as np
import pytest
from cases import Attention, Rnn
from targets import CPU, CUDNN_FIRST, STEPWISE, Target, on

STEP = 1e-6
INCOMING = {"y": "dy", "h": "dh", "c": "dc", "out": "dout"}


def check_differences(gradients, forward, data, tolerance):
    """Along a random direction of each input in turn."""

    def loss(inputs):
        outputs = forward(inputs)
        return sum(
            (outputs[name] * data[INCOMING[name]]).sum() for name in INCOMING & outputs.keys()
        )

    rng = np.random.default_rng(0)
    for name in sorted(gradients.keys() & data.keys()):
        direction = rng.standard_normal(data[name].shape)
        up, down = (loss(data | {name: data[name] + step * direction}) for step in (STEP, -STEP))
        bound = tolerance * (1 + np.linalg.norm(gradients[name]))
        assert abs((up - down) / (2 * STEP) - (gradients[name] * direction).sum()) < bound, name


def check_engine(case, target):
    data = case.draw(target)
    gradients = case.download(target, case.train(target, case.upload(target, data)))
    target.check_engine()

    def own_forward(inputs):
        return case.download(target, case.forward(target, case.upload(target, inputs)))

    if target.dtype == "float64":
        check_differences(gradients, own_forward, data, 1e-6)
    else:  # Too coarse to be differenced itself.
        check_differences(gradients, case.expect, data, 1e-4 if target.dtype == "float32" else 1e-2)


@on([CPU[0], Target("cudnn:standard", "float64"), STEPWISE[0]])
@pytest.mark.parametrize("seed", range(12))
def test_recurrent(target, seed):
    case = Rnn.random(seed)
    case.state = True
    check_engine(case, target)


@on([CPU[0], Target("cuda"), Target("cuda", "float64")])
@pytest.mark.parametrize("seed", range(12))
def test_attention(target, seed):
    check_engine(Attention.random(seed, sizes=(7, 32)), target)


@on(CUDNN_FIRST[:1])
def test_fused_attention(target):
    check_engine(Attention(queries=128, keys=128, options={"causal": True}), target)
