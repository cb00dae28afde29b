"""convert swaps what it can, and names what it cannot."""

import copy

import pytest
import torch
from torch import nn
from twins import assert_same

import unspool.torch


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = nn.ModuleList(
            [
                nn.LSTM(4, 6, proj_size=4),
                nn.GRU(4, 2, 2, bidirectional=True),
                nn.RNN(4, 4, 1, "relu"),
            ]
        )
        self.again = self.stack[1]
        self.stack[0].register_forward_hook(lambda _, __, result: (2 * result[0], result[1]))

    def forward(self, x):
        for layer in [*self.stack, self.again]:
            layer.flatten_parameters()
            x, _ = layer(x)
        return x


@pytest.mark.filterwarnings("error:unspool")
def test_training_goes_on_as_if_nothing_had_happened(device):
    models = [Tagger().to(device).double()]
    models.append(copy.deepcopy(models[0]))
    optimisers = [torch.optim.Adam(model.parameters(), 0.01) for model in models]
    before = list(models[0].parameters())
    for step in range(4):
        if step > 1:
            assert unspool.torch.convert(models[0]) is models[0]
        x = torch.randn(5, 3, 4, dtype=torch.float64, device=device)
        for model, optimiser in zip(models, optimisers, strict=True):
            optimiser.zero_grad()
            (model(x) - x).square().sum().backward()
            optimiser.step()
    kinds = [unspool.torch.LSTM, unspool.torch.GRU, unspool.torch.RNN]
    assert [type(layer) for layer in models[0].stack] == kinds
    assert all(a is b for a, b in zip(models[0].parameters(), before, strict=True))
    assert_same(before, list(models[1].parameters()))


def test_a_model_that_is_itself_recurrent():
    module = unspool.torch.convert(nn.GRU(2, 3).eval(), engine="cpu")
    assert (type(module), module.engine, module.training) == (unspool.torch.GRU, "cpu", False)


class Custom(nn.LSTM):
    pass


def patched():
    module = nn.GRU(2, 3)
    module.forward = lambda x: x
    return module


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Custom(2, 3), "a Custom, a subclass"),
        (patched, "has been replaced"),
        (lambda: nn.LSTMCell(2, 3), "a cell"),
        (lambda: nn.RNN(2, 3, dtype=torch.complex64), "complex64"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.GRU(2, 3), "weight_hh_l0"), "parametriz"),
        (lambda: torch.jit.script(nn.LSTM(2, 3)), "TorchScript"),
        (lambda: torch.ao.nn.quantized.dynamic.LSTM(2, 3), "quantized"),
    ],
)
def test_what_cannot_be_swapped_is_left_and_reported(make, reason):
    model = nn.ModuleDict({"odd": make(), "plain": nn.LSTM(2, 3)})
    kind = type(model["odd"])
    with pytest.warns(UserWarning, match=f"unspool left odd alone: .*{reason}"):
        unspool.torch.convert(model)
    assert (type(model["odd"]), type(model["plain"])) == (kind, unspool.torch.LSTM)
