"""The custom operators under PyTorch's own checks, and the life of their tapes."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from twins import KINDS, as_hx, assert_same, draw_state, flat, trained, twins

import unspool.torch
from unspool.torch import _operator, _recurrent_op

attend = unspool.torch.scaled_dot_product_attention
OPS = torch.ops.unspool


@pytest.mark.parametrize("kind", KINDS)
def test_gradcheck_of_a_module(device, kind):
    options = {"proj_size": 2} if kind == "LSTM" else {}
    module, _ = twins(kind, device, 2, 3, 2, bidirectional=True, **options)
    names, weights = zip(*module.named_parameters(), strict=True)
    inputs = [torch.randn(4, 3, 2, dtype=torch.float64), *draw_state(module, 3)]
    ragged = {"lengths": [4, 0, 3], "resets": torch.eye(4, 3, dtype=torch.bool)}

    def call(x, *rest):
        state, own = rest[: -len(names)], dict(zip(names, rest[-len(names) :], strict=True))
        return tuple(flat(torch.func.functional_call(module, own, (x, as_hx(state)), ragged)))

    leaves = [t.to(device).requires_grad_() for t in inputs]
    assert torch.autograd.gradcheck(call, [*leaves, *weights])


def test_gradcheck_of_attention():
    shapes = (2, 4, 3, 2), (2, 2, 5, 2), (2, 2, 5, 3), (4, 3, 5)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(lambda *t: attend(*t, enable_gqa=True), inputs)


def opcheck_both(forward, backward, inputs, before_inputs):
    torch.library.opcheck(forward.default, (False, *inputs))
    with torch.no_grad():
        inputs = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, inputs)
        *outputs, tape = forward(True, *inputs)
    torch.library.opcheck(backward.default, (tape, *before_inputs(*outputs), *inputs))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_opcheck_of_rnn(device, kind):
    full = kind == "LSTM"
    options = {"bidirectional": True, "proj_size": 2} if full else {"bias": False}
    module, _ = twins(kind, device, 2, 3, **options)
    x = torch.randn(4, 3, 2, dtype=torch.float64, device=device, requires_grad=True)
    extras = [None] * 4
    if full:
        extras = [s.to(device).requires_grad_() for s in draw_state(module, 3)]
        extras += [torch.tensor([4, 0, 3]), torch.eye(4, 3, dtype=torch.bool)]
    inputs = (x, *extras, kind, full, full, full, 0.0, "", list(module.parameters()))
    wanted = [True, full, full, True]
    opcheck_both(OPS.rnn, OPS.rnn_backward, inputs, lambda y, h, _: (y, y + 1, h, None, wanted))


@pytest.mark.parametrize("full", [False, True])
def test_opcheck_of_attention(device, full):
    q, k, v = (torch.randn(2, 5, 4, 8, dtype=torch.float64, device=device) for _ in range(3))
    qkv = [(t.transpose(1, 2) if full else t).requires_grad_() for t in (q, k, v)]
    segments = torch.tensor([[0, 0, 1, 1, 1]] * 2, device=device)
    rest = (torch.rand(5, 5, device=device) < 0.8, segments, torch.tensor(7), 0.2, True, 0.3)
    inputs = (*qkv, *(rest if full else (None, None, None, 0.0, False, None)))
    opcheck_both(OPS.attention, OPS.attention_backward, inputs, lambda out: (out, out + 1))


@pytest.fixture(params=["rnn", "attention"])
def function(request, device):
    """Of one tensor [4, 2, 8]."""
    if request.param == "attention":
        return lambda x: attend(x, x, x, dropout_p=0.2)
    module = unspool.torch.LSTM(8, 8, device=device)
    return lambda x: module(x)[0]


@pytest.fixture
def x(device):
    return torch.randn(4, 2, 8, device=device, requires_grad=True)


def test_a_graph_that_is_retained_gives_its_gradients_again(function, x):
    total = function(x).square().sum()
    first = torch.autograd.grad(total, x, retain_graph=True)
    assert_same(torch.autograd.grad(total, x), first)


def test_an_input_changed_before_the_backward_pass_raises(function, x):
    given = x.clone()
    total = function(given).sum()
    given.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_a_tape_is_a_saved_tensor_that_may_be_copied(function, x):
    def pack(tensor):
        saved.append(tensor.dtype)
        return tensor.clone()

    def gradient():
        torch.manual_seed(1)
        return torch.autograd.grad(function(x).square().sum(), x)

    saved = []
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        found = gradient()
    assert saved.count(torch.uint8) == 1
    assert_same(found, gradient())


def test_a_tape_goes_with_its_graph_or_its_backward_pass(gpu):
    module, x = unspool.torch.LSTM(8, 64, device=gpu), torch.randn(100, 16, 8, device=gpu)
    module(x)[0].sum().backward()
    before = torch.cuda.memory_allocated()
    total = module(x)[0].sum()
    assert torch.cuda.memory_allocated() > before + 100 * 16 * 64 * 4 * 4
    del total
    assert torch.cuda.memory_allocated() == before
    total = module(x)[0].sum()
    total.backward()
    assert torch.cuda.memory_allocated() <= before + 512


def test_a_pytorch_without_dlpacks_table_of_functions(function, x, monkeypatch):
    def results():
        torch.manual_seed(1)
        return trained(function, [x], x.device)

    expected = results()
    monkeypatch.setattr(_operator.FRAMEWORK, "exchanges", False)
    assert_same(results(), expected)


def test_a_plain_call_goes_round_the_dispatcher_and_a_mode_still_sees_the_operators(
    device, monkeypatch
):
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            names.append(operator.name())
            return operator(*arguments, **options or {})

    module, _ = twins("LSTM", device, 2, 3)
    x, names = [torch.randn(4, 3, 2, dtype=torch.float64)], []
    with monkeypatch.context() as patch:
        patch.setattr(_recurrent_op, "rnn", None)
        patch.setattr(_recurrent_op, "rnn_backward", None)
        plain = trained(module, x, device, module.parameters())
    with Seen():
        assert_same(trained(module, x, device, module.parameters()), plain)
    assert {"unspool::rnn", "unspool::rnn_backward"} <= set(names)


def test_a_profile_names_the_calls(function, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(x.detach())
        function(x).sum().backward()
    names = [event.name for event in profile.events() if event.name.startswith("unspool::")]
    assert names[-1] == names[0] + "_backward"
    assert names.count(names[0]) >= 2


def test_a_negated_view_is_read_as_negative(device):
    module, theirs = twins("GRU", device, 2, 3)
    x = torch.randn(4, 3, 2, dtype=torch.float64)
    assert_same(module(torch._neg_view(x.to(device))), theirs(-x))
