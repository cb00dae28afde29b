"""convert swaps what it can and names what it cannot, and revert undoes it."""

import abc
import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from twins import KINDS, assert_same, served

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
    assert all(type(layer) is kind for layer, kind in zip(models[0].stack, kinds, strict=True))
    assert all(a is b for a, b in zip(models[0].parameters(), before, strict=True))
    assert_same(before, list(models[1].parameters()))


def test_a_model_that_is_itself_recurrent():
    module = unspool.torch.convert(nn.GRU(2, 3).eval(), engine="cpu")
    assert type(module) is unspool.torch.GRU
    assert (module.engine, module.training) == ("cpu", False)
    assert unspool.torch.convert(module).engine == "cpu"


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
    assert type(model["odd"]) is kind
    assert type(model["plain"]) is unspool.torch.LSTM


@pytest.mark.parametrize("kind", KINDS)
def test_ours_passes_for_pytorchs_but_not_the_other_way_round(kind):
    ours, theirs = getattr(unspool.torch, kind), getattr(nn, kind)

    class Mixed(ours, abc.ABC):
        pass

    assert isinstance(ours(2, 3), theirs) and isinstance(ours(2, 3), ours)
    assert {theirs: "found"}[ours] == "found"
    assert not isinstance(theirs(2, 3), ours)
    assert isinstance(Mixed(2, 3), ours)
    assert Mixed not in (ours, theirs)


def test_revert_undoes_convert(device):
    model, x = Tagger().to(device), torch.randn(5, 3, 4, device=device)
    expected, names = model(x), [vars(layer).keys() - {"engine"} for layer in model.stack]
    assert unspool.torch.revert(unspool.torch.convert(model)) is model
    assert [vars(layer).keys() for layer in model.stack] == names
    assert b"unspool" not in pickle.dumps(model.stack[1:])
    with served() as count:
        assert_same(model(x), expected)
    assert count() == 0


def test_revert_keeps_a_parametrization_and_leaves_a_subclass():
    class Own(unspool.torch.GRU):
        pass

    normed = nn.utils.parametrizations.weight_norm(unspool.torch.GRU(2, 3), "weight_hh_l0")
    x, other = torch.randn(4, 2), copy.deepcopy(normed)
    with pytest.warns(UserWarning, match="left 1 alone: it is a Own"):
        unspool.torch.revert(nn.Sequential(normed, Own(2, 3)))
    assert isinstance(other, unspool.torch.GRU) and not isinstance(normed, unspool.torch.GRU)
    assert_same(normed(x), other(x))
    assert type(nn.utils.parametrize.remove_parametrizations(normed, "weight_hh_l0")) is nn.GRU


def test_modules_pickled_by_the_first_release():
    """The file has a module of each kind, an input, and what that release computed from it."""
    modules, x, expected = torch.load(Path(__file__).with_name("released.pt"), weights_only=False)
    for kind, module, outputs in zip(KINDS, modules, expected, strict=True):
        assert type(module) is getattr(unspool.torch, kind)
        assert_same(module(x), outputs)
        assert_same(unspool.torch.revert(module)(x), outputs)


def test_the_compiler_is_imported_late_and_still_refuses_pytorchs_modules():
    script = """
import sys, torch, unspool.torch
assert "torch._dynamo" not in sys.modules
for package in (unspool.torch, torch.nn):
    module = package.GRU(2, 3)
    torch.compile(lambda x: module(x), fullgraph=True, backend="eager")(torch.ones(4, 2))
    print(package.__name__)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "unspool.torch\n", done.stderr
    assert "RNN, GRU" in done.stderr
