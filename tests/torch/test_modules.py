"""The modules against those of torch.nn."""

import copy
import inspect
import io
import pickle
import random

import pytest
import torch
from torch.nn.utils import parametrize, prune
from torch.nn.utils.rnn import pack_padded_sequence
from twins import KINDS, as_hx, assert_same, draw_state, flat, trained, twins

import unspool
import unspool.torch


def draw_arguments(seed):
    rng = random.Random(seed)
    kind, hidden, layers = KINDS[seed % 3], rng.randint(2, 20), rng.randint(1, 3)
    arguments = {"input_size": rng.randint(1, 12), "hidden_size": hidden, "num_layers": layers}
    arguments |= {name: rng.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    arguments["dropout"] = rng.choice([0.0, 0.4]) if layers > 1 else 0.0
    if kind == "LSTM":
        arguments["proj_size"] = rng.choice([0, rng.randrange(1, hidden)])
    if kind == "RNN":
        arguments["nonlinearity"] = rng.choice(["tanh", "relu"])
    return kind, arguments


SEEDS = range(30)


@pytest.mark.parametrize("kind", KINDS)
def test_the_seeds_vary_every_constructor_argument(kind):
    drawn = [arguments for own, arguments in map(draw_arguments, SEEDS) if own == kind]
    varied = {name for name in drawn[0] if len({each[name] for each in drawn}) > 1}
    declared = inspect.signature(getattr(unspool.torch, kind)).parameters.keys()
    assert declared - varied == {"device", "dtype", "engine"}


@pytest.mark.parametrize("form", ["batched", "unbatched", "strided", "packed", "packed in order"])
@pytest.mark.parametrize("seed", SEEDS)
def test_outputs_and_gradients_are_those_of_torch_nn(device, seed, form):
    kind, arguments = draw_arguments(seed)
    ours, theirs = twins(kind, device, **arguments)
    # On the CPU, with an input that is not packed, even the dropout masks are the same.
    if device != "cpu" or form.startswith("packed"):
        ours.eval(), theirs.eval()
    rng = random.Random(f"{seed} {form}")
    steps, batch = rng.randint(1, 9), [] if form == "unbatched" else [rng.randint(1, 6)]
    axes = (*batch, steps) if ours.batch_first else (steps, *batch)
    x = torch.randn(*axes, ours.input_size, dtype=torch.float64)
    state = draw_state(theirs, *batch) if rng.random() < 0.6 else []
    lengths = [rng.randint(1, steps) for _ in range(sum(batch))]

    def run(module, x, *state):
        if form == "strided":
            x, *state = (
                t.repeat_interleave(2, -1).mT.contiguous().mT[..., ::2] for t in (x, *state)
            )
        elif form == "packed":
            x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
        elif form == "packed in order":
            x = pack_padded_sequence(x, sorted(lengths, reverse=True), module.batch_first)
        torch.manual_seed(seed)
        output, final = module(x, as_hx(state))
        assert type(output) is type(x)
        assert isinstance(final, tuple) == (kind == "LSTM")
        if form.startswith("packed"):
            torch.testing.assert_close(output[1:], x[1:])
        return output, final

    assert_same(
        trained(lambda *given: run(ours, *given), [x, *state], device, ours.parameters()),
        trained(lambda *given: run(theirs, *given), [x, *state], "cpu", theirs.parameters()),
    )


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("LSTM", (3, 5, 2, False, True, 0.1, True, 2)),
        ("GRU", (3, 5, 2, False, True, 0.1, True)),
        ("RNN", (3, 5, 2, "relu", False, True, 0.1, True)),
    ],
)
def test_a_seed_and_positional_arguments_make_the_same_module(kind, arguments):
    modules = []
    for package in (unspool.torch, torch.nn):
        torch.manual_seed(3)
        modules.append(getattr(package, kind)(*arguments))
    ours, theirs = modules
    assert (repr(ours), ours.mode) == (repr(theirs), theirs.mode)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_moves_to_torch_nn(device):
    ours = unspool.torch.LSTM(3, 5, 2, bidirectional=True, proj_size=2, device=device)
    theirs, file = torch.nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2), io.BytesIO()
    torch.save(ours.state_dict(), file)
    file.seek(0)
    theirs.load_state_dict(torch.load(file))
    x = torch.randn(4, 2, 3)
    assert_same(ours(x.to(device)), theirs(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_is_whole_and_its_own(device, kind, duplicate):
    ours, theirs = twins(kind, device, 3, 5, 2)
    ours.engine = "cpu" if device == "cpu" else "cudnn"
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    ours(x.to(device))
    other = duplicate(ours)
    torch.nn.init.zeros_(ours.weight_hh_l1)
    assert type(other) is type(ours) and other.engine == ours.engine
    assert_same(other(x.to(device)), theirs(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_to_another_dtype_and_device(device, dtype, engine):
    ours, theirs = twins("LSTM", "cpu", 8, 16, 2)
    x = torch.randn(6, 4, 8, dtype=torch.float64)
    ours(x)
    ours.engine = engine
    found = trained(ours.to(device, dtype), [x.to(dtype)], device, ours.parameters())
    assert {(t.dtype, t.device.type) for t in found} == {(dtype, device)}
    mantissa = torch.float16 if engine and dtype == torch.float32 else None  # That of TF32.
    assert_same(found, trained(theirs, [x], "cpu", theirs.parameters()), mantissa)


def optimiser_step(m):
    m.weight_hh_l0.grad = torch.ones_like(m.weight_hh_l0)
    torch.optim.SGD(m.parameters(), 0.1).step()


def through_vector(m):
    doubled = 2 * torch.nn.utils.parameters_to_vector(m.parameters())
    torch.nn.utils.vector_to_parameters(doubled, m.parameters())


CHANGES = {
    "optimiser": optimiser_step,
    "vector": through_vector,
    "data in place": lambda m: m.weight_hh_l0.data.mul_(2),
    "data replaced": lambda m: setattr(m.weight_hh_l0, "data", 2 * m.weight_hh_l0.data),
    "new parameter": lambda m: setattr(m, "bias_ih_l0", torch.nn.Parameter(2 * m.bias_ih_l0)),
    "tied": lambda m: setattr(m, "bias_ih_l0", m.bias_hh_l0),
    "assigned": lambda m: m.load_state_dict(
        {name: 2 * weight for name, weight in m.state_dict().items()}, assign=True
    ),
    "pruned": lambda m: prune.l1_unstructured(m, "weight_hh_l0", 0.5),
    "parametrized": lambda m: parametrize.register_parametrization(
        m, "weight_hh_l0", torch.nn.Sigmoid()
    ),
}


@pytest.mark.parametrize("route", CHANGES)
def test_a_changed_weight_is_seen_by_the_next_call(device, route):
    ours, theirs = twins("GRU", device, 3, 5)
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    before = ours(x.to(device))[0]
    for module in (ours, theirs):
        CHANGES[route](module)
    found = trained(ours, [x], device, ours.parameters())
    assert not torch.allclose(found[0], before)
    assert_same(found, trained(theirs, [x], "cpu", theirs.parameters()))


def test_functional_call_uses_the_weights_given(device):
    ours, (_, other) = twins("LSTM", device, 3, 5)[0], twins("LSTM", "cpu", 3, 5)
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    weights = {name: weight.to(device) for name, weight in other.state_dict().items()}
    assert_same(torch.func.functional_call(ours, weights, x.to(device)), other(x))


def test_frozen_weights_and_unused_outputs(device):
    def gradients(module, place):
        module.weight_ih_l0.requires_grad_(False)
        _, (_, c) = module(x.to(place))
        c.sum().backward()
        assert module.weight_ih_l0.grad is None
        return [weight.grad for weight in module.parameters() if weight.requires_grad]

    ours, theirs = twins("LSTM", device, 3, 5, 2)
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    assert_same(gradients(ours, device), gradients(theirs, "cpu"))


def test_meta_and_inference_mode(device):
    shapes = [t.shape for t in flat(torch.nn.LSTM(3, 5, 2, proj_size=2)(torch.ones(4, 2, 3)))]
    for place in ("meta", device):
        with torch.device(place), torch.inference_mode():
            found = unspool.torch.LSTM(3, 5, 2, proj_size=2)(torch.ones(4, 2, 3))
        assert [t.shape for t in flat(found)] == shapes


def test_the_engine_named_runs_or_refuses(device):
    right, wrong = ("cpu", "cudnn") if device == "cpu" else ("cudnn:standard", "cpu")
    x = torch.ones(4, 2, 3, device=device)
    unspool.torch.GRU(3, 5, device=device, engine=right)(x)
    assert unspool.last_engine() == right
    with pytest.raises(unspool.UnsupportedError, match=wrong):
        unspool.torch.GRU(3, 5, device=device, engine=wrong)(x)


X, H = torch.ones(4, 2, 3), torch.ones(1, 2, 5)
PACKED = pack_padded_sequence(X, [2, 4], enforce_sorted=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m(X[..., :2]), ValueError, "x has 2 features, but weight_ih_l0 expects 3"),
        (lambda m: m(X[None]), ValueError, "4 dimensions"),
        (lambda m: m(X.double()), ValueError, "float32, but x is float64"),
        (lambda m: m(X.bfloat16()), ValueError, "float32, but x is bfloat16"),
        (lambda m: m(X[:, 0], (H, H)), ValueError, "hx has 3 dimensions, but the input 2"),
        (lambda m: m(X.long()), ValueError, "int64"),
        (lambda m: m(X, H), TypeError, "the pair"),
        (lambda m: m(X, (H, H[:, :1])), ValueError, "c0 has shape"),
        (lambda m: m(PACKED, (torch.ones(1, 3, 5),) * 2), ValueError, "the batch has 2"),
        (lambda m: m(PACKED, lengths=[2, 4]), ValueError, "padded input"),
        (lambda m: m(X, lengths=[2, 5]), ValueError, r"lengths\[1\] is 5"),
        (lambda m: m(X, lengths=[2.5, 1]), TypeError, "integers"),
        (lambda m: m(X, resets=torch.ones(2, 4, dtype=bool)), ValueError, r"should have \[4, 2\]"),
    ],
)
def test_a_wrong_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(unspool.torch.LSTM(3, 5))
