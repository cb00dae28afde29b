"""Run by test_frameworks.py as: framework_checks.py torch|jax cpu|gpu"""

import sys

import numpy as np
import pytest
from cases import Attention, Rnn, verify
from targets import Target

import unspool

NO_GPU_SUPPORT = 77


def verify_through(put, get, device, dtype):
    class Foreign(Target):
        def put(self, values):
            return None if values is None else put(self.host(values))

        def get(self, array):
            return get(array).astype(np.float64)

    target = Foreign("cpu" if device == "cpu" else None, dtype)
    for case in (
        Rnn(layers=2, bidirectional=True, lengths=[5, 0, 2], packed=True),
        Rnn("gru", batch_first=True, resets=np.eye(5, 3, dtype=bool)),
        Attention(heads=4, heads_inside=True, options={"causal": True}),
    ):
        verify(case, target)
        verify(case, target, tune=True)


def check_torch(device):
    import torch

    if device == "gpu" and not torch.cuda.is_available():
        sys.exit(NO_GPU_SUPPORT)
    place = "cuda" if device == "gpu" else "cpu"

    def get(tensor):
        assert tensor.device.type == place
        return tensor.cpu().numpy()

    verify_through(lambda a: torch.from_numpy(a).to(place), get, device, "float32")

    torch.manual_seed(0)
    module = torch.nn.LSTM(6, 8, 2, bidirectional=True, proj_size=4).double()
    x = torch.randn(5, 3, 6, dtype=torch.double)
    expected = module(x)
    weights = {name: weight.to(place) for name, weight in module.state_dict().items()}
    found = unspool.lstm(x.to(place), weights, lengths=torch.tensor([5, 5, 5], device=place))
    torch.testing.assert_close(found, expected, check_device=False)
    with pytest.raises(ValueError, match="weight_ih_l0 cannot be used: it requires a gradient"):
        unspool.lstm(x, dict(module.named_parameters()))

    negated = torch.complex(x, -x).to(place).conj().imag
    assert negated.is_neg()
    torch.testing.assert_close(unspool.lstm(negated, weights), expected, check_device=False)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="has a tangent"):
        unspool.lstm(torch.autograd.forward_ad.make_dual(x, x).to(place), weights)

    if device == "gpu":
        q = torch.randn(2, 4, 256, 64, device=place, dtype=torch.bfloat16)
        expected = unspool.attention(q, q, q)
        side = torch.cuda.Stream()
        late = torch.zeros_like(q)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            late.copy_(q)
            assert torch.equal(unspool.attention(late, late, late), expected)


def check_jax(device):
    import jax

    try:
        place = jax.devices(device)[0]
    except RuntimeError:
        sys.exit(NO_GPU_SUPPORT)

    def get(array):
        assert array.devices() == {place}
        return np.asarray(array)

    verify_through(lambda a: jax.device_put(a, place), get, device, "float32")
    with pytest.raises(ValueError, match="traced by JAX"):
        jax.jit(lambda q: unspool.attention(q, q, q))(jax.numpy.ones((1, 1, 2, 2)))


if __name__ == "__main__":
    {"torch": check_torch, "jax": check_jax}[sys.argv[1]](sys.argv[2])
