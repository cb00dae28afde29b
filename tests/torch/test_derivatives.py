"""Derivatives that no engine has: second, forward-mode and batched ones, and torch.func's."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from twins import as_hx, assert_same, draw_state, flat, trained, twins

from unspool.torch import _composed
from unspool.torch import scaled_dot_product_attention as attend

LAYERS = {
    "LSTM": {"proj_size": 2, "bidirectional": True},
    "GRU": {"bidirectional": True, "bias": False},
    "RNN": {"nonlinearity": "relu"},
}
RAGGED = {"lengths": torch.tensor([4, 0, 3, 2]), "resets": torch.eye(4, dtype=torch.bool).flip(0)}


def as_function(kind, device, marks):
    """A module as a function of its input, state and weights, and values for those."""
    module, _ = twins(kind, device, 2, 3, 2, **LAYERS[kind])
    names, weights = zip(*module.named_parameters(), strict=True)
    inputs = [torch.randn(4, 4, 2, dtype=torch.float64), *draw_state(module, 4), *weights]

    def call(x, *rest):
        state, own = rest[: -len(names)], dict(zip(names, rest[-len(names) :], strict=True))
        return tuple(flat(torch.func.functional_call(module, own, (x, as_hx(state)), marks)))

    return call, [t.detach().to(device).requires_grad_() for t in inputs]


@pytest.mark.parametrize("marks", [(), ("lengths",), ("resets",), ("lengths", "resets")], ids=str)
@pytest.mark.parametrize("kind", LAYERS)
def test_the_composition_is_the_engines_function(device, kind, marks):
    module, _ = twins(kind, device, 2, 3, 2, **LAYERS[kind])
    inputs = [torch.randn(9, 6, 2, dtype=torch.float64), *draw_state(module, 6)]
    lengths = torch.tensor([9, 0, 3, 1, 8, 5]) if "lengths" in marks else None
    resets = torch.rand(9, 6) < 0.4 if "resets" in marks else None
    if lengths is not None:
        inputs[0][3:, 2] = torch.nan

    def composed(x, h, c=None):
        layout = (module.mode, module.bidirectional, module.bias, module.proj_size > 0)
        found = _composed.recurrent(x, h, c, lengths, resets, *layout, list(module.parameters()))
        return found[: len(inputs)]

    def fused(x, *state):
        return module(x, as_hx(state), lengths=lengths, resets=resets)

    assert_same(*(trained(f, inputs, device, module.parameters()) for f in (composed, fused)))


@pytest.mark.parametrize("marks", [{}, RAGGED], ids=["dense", "ragged"])
@pytest.mark.parametrize("kind", LAYERS)
def test_second_and_batched_derivatives_of_a_module(device, kind, marks):
    call, inputs = as_function(kind, device, marks)
    assert gradcheck(call, inputs, fast_mode=True, check_batched_grad=True, nondet_tol=1e-12)
    assert gradgradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)


def test_a_gradient_penalty_through_a_module_used_twice(device):
    def penalised(module, x):
        x = x.clone().requires_grad_()
        score = module(module(x)[0])[0].sum()
        first = torch.autograd.grad(score, [x, *module.parameters()], create_graph=True)
        return *first, *torch.autograd.grad((first[0].norm() - 1) ** 2, list(module.parameters()))

    ours, theirs = twins("LSTM", device, 3, 3)
    x = torch.randn(5, 2, 3, dtype=torch.float64)
    assert_same(penalised(ours, x.to(device)), penalised(theirs, x))


def attention_inputs(device):
    shapes = (2, 4, 3, 2), (2, 2, 5, 2), (2, 2, 5, 3), (4, 3, 5)
    return [torch.randn(shape, dtype=torch.float64).to(device).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("dropout", [0.0, 0.4])
@pytest.mark.parametrize("causal", [False, True])
def test_second_derivatives_of_attention(device, causal, dropout):
    def call(*operands):
        torch.manual_seed(1)
        return attend(*operands, dropout, causal, enable_gqa=True)

    inputs = attention_inputs(device)
    # gradgradcheck takes the first derivative on trust, and here that is another computation.
    plain, again = (
        torch.autograd.grad(call(*inputs).square().sum(), inputs, create_graph=graph)
        for graph in (False, True)
    )
    assert_same(again, plain)
    assert gradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)
    assert gradgradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)


def test_forward_mode_and_transforms_of_attention(device):
    allowed = torch.rand(3, 5, device=device) < 0.7
    allowed[0] = False

    def call(q, k, v):
        return attend(q, k, v, allowed, is_causal=True, enable_gqa=True)

    inputs = attention_inputs(device)[:3]
    checks = {"check_forward_ad": True, "check_batched_grad": True, "nondet_tol": 1e-12}
    assert gradcheck(call, inputs, fast_mode=True, **checks)
    each = torch.func.vmap(torch.func.grad(lambda *t: call(*t).square().sum(), (0, 1, 2)))(*inputs)
    assert_same(each, torch.autograd.grad(call(*inputs).square().sum(), inputs))
