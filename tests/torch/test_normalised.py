"""`LayerNormLSTM` and `LayerNormGRU`, beside their equations and beside torchaudio."""

import copy
import pickle
import typing

import pytest
import torch
from others import definitions
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from twins import as_hx, assert_same, flat, trained

import unspool
from unspool.torch import LayerNormGRU, LayerNormLSTM

KINDS = pytest.mark.parametrize("kind", [LayerNormLSTM, LayerNormGRU])


def drawn(kind, *sizes, dtype=torch.float64, **options):
    """With norms that are not the identity, and an input and a state for it."""
    steps, batch, features, hidden, layers = sizes
    module = kind(features, hidden, layers, dtype=dtype, **options)
    for name, weight in module.named_parameters():
        if "norm" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    slots = layers * (1 + module.bidirectional)
    shapes = [(steps, batch, features), *[(slots, batch, hidden)] * (1 + (kind is LayerNormLSTM))]
    return module, [torch.randn(shape).to(dtype) for shape in shapes]


def by_the_equations(module, x, *state, lengths=None, resets=None):
    """One sequence and one step at a time."""

    def norm(values, name):
        plain = (values - values.mean()) / (values.var(correction=0) + module.eps).sqrt()
        return plain * own(f"{name}_weight") + own(f"{name}_bias")

    def own(name):
        return getattr(module, f"{name}_l{layer}{'_reverse' * reverse}")

    def step(x, h, c=None):
        sums = norm(own("weight_ih") @ x + own("weight_hh") @ h, "gate_norm")
        if c is None:
            r, z, n = sums.chunk(3)
            return [z.sigmoid() * h + (1 - z.sigmoid()) * (r.sigmoid() * n).tanh()]
        i, f, g, o = sums.chunk(4)
        c = norm(f.sigmoid() * c + i.sigmoid() * g.tanh(), "cell_norm")
        return [o.sigmoid() * c.tanh(), c]

    (steps, batch, _), ways = x.shape, 1 + module.bidirectional
    final = [torch.zeros_like(each) for each in state]
    for layer in range(module.num_layers):
        y = x.new_zeros(steps, batch, ways, module.hidden_size)
        for reverse in range(ways):
            for b in range(batch):
                now, length = (
                    [each[layer * ways + reverse, b] for each in state],
                    steps if lengths is None else lengths[b],
                )
                for t in sorted(range(length), reverse=bool(reverse)):
                    if resets is not None and t + reverse < length and resets[t + reverse, b]:
                        now = [torch.zeros_like(each) for each in now]
                    now = step(x[t, b], *now)
                    y[t, b, reverse] = now[0]
                for each, value in zip(final, now, strict=True):
                    each[layer * ways + reverse, b] = value
        x = y.flatten(2)
    return x, final


def check(module, inputs, device, **masks):
    exact = copy.deepcopy(module).double()
    expected = trained(
        lambda *t: by_the_equations(exact, *t, **masks),
        [t.double() for t in inputs],
        "cpu",
        exact.parameters(),
    )
    module.to(device)
    found = trained(lambda x, *s: module(x, as_hx(s), **masks), inputs, device, module.parameters())
    assert_same(
        found,
        expected,
        torch.float16
        if torch.backends.cudnn.allow_tf32 and inputs[0].dtype == torch.float32
        else None,
    )
    with torch.no_grad():
        x, *state = (t.to(device) for t in inputs)
        assert_same(module(x, as_hx(state), **masks), found[: len(inputs)])


@KINDS
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("hidden", [5, 32, 150])
def test_outputs_and_gradients(kind, hidden, ragged, device):
    module, inputs = drawn(kind, 5, 4, 7, hidden, 2, bidirectional=True, eps=1e-3)
    masks = {"lengths": [5, 0, 3, 4], "resets": torch.eye(5, 4, dtype=torch.bool)} if ragged else {}
    check(module, inputs, device, **masks)


@KINDS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("hidden", [50, 128, 520, 1600])
def test_each_type_in_one_launch(kind, hidden, dtype, gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    module, inputs = drawn(kind, 4, 5, 24, hidden, 1, dtype=dtype, bidirectional=hidden < 200)
    check(module, inputs, gpu, lengths=[4, 1, 3, 4, 2], resets=torch.eye(4, 5, dtype=torch.bool))
    assert unspool.last_engine() == "cuda"


@KINDS
def test_many_threads_add_up_the_norms_gradients(kind):
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        check(*drawn(kind, 6, 24, 8, 96, 1, bidirectional=True), "cpu")
    finally:
        torch.set_num_threads(before)


def test_a_large_mean_costs_the_variance_no_digits(device):
    module, inputs = drawn(LayerNormLSTM, 3, 2, 4, 32, 1, dtype=torch.float32)
    inputs[2] += 1000
    module.gate_norm_weight_l0.data[32:64], module.gate_norm_bias_l0.data[32:64] = 0, 30
    expected, _ = by_the_equations(copy.deepcopy(module).double(), *(t.double() for t in inputs))
    x, *state = (t.to(device) for t in inputs)
    # Rounding c itself costs 1e-4. The mean of its squares would lose all but one digit.
    assert (module.to(device)(x, state)[0].cpu() - expected).abs().max() < 1e-3


def test_it_takes_the_weights_of_torchaudios_predictor(device):
    kind, _ = definitions(
        "torchaudio",
        "models/rnnt.py",
        ["_Predictor", "_CustomLSTM"],
        torch=torch,
        **{name: getattr(typing, name) for name in ("List", "Optional", "Tuple")},
    )
    predictor = kind(30, 8, 12, 3, 20, lstm_layer_norm=True, lstm_layer_norm_epsilon=1e-3).double()
    for weight in predictor.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    names = {"weight_ih": "x2g.weight", "weight_hh": "p2g.weight"}
    names |= {f"gate_norm_{each}": f"g_norm.{each}" for each in ("weight", "bias")}
    names |= {f"cell_norm_{each}": f"c_norm.{each}" for each in ("weight", "bias")}
    ours = LayerNormLSTM(12, 20, 3, eps=1e-3, dtype=torch.float64, device=device)
    ours.load_state_dict(
        {
            f"{name}_l{i}": layer.get_parameter(theirs)
            for i, layer in enumerate(predictor.lstm_layers)
            for name, theirs in names.items()
        }
    )

    tokens = torch.randint(30, (4, 9))
    expected, _, states = predictor(tokens, torch.full((4,), 9))
    y, (h, c) = ours(predictor.input_layer_norm(predictor.embedding(tokens.T)).to(device))
    found = predictor.output_layer_norm(predictor.linear(y.cpu())).transpose(0, 1)
    assert_same([found, *h, *c], [expected, *(s[0] for s in states), *(s[1] for s in states)])
    wanted = [predictor.lstm_layers[0].get_parameter(name) for name in names.values()]
    incoming = torch.randn_like(expected)
    assert_same(
        torch.autograd.grad(found, [getattr(ours, f"{name}_l0") for name in names], incoming),
        torch.autograd.grad(expected, wanted, incoming),
    )


@KINDS
def test_packed_unbatched_and_batch_first_inputs(kind, device):
    module, (x, *_) = drawn(kind, 5, 3, 4, 8, 2)
    module, x, lengths = module.to(device), x.to(device), [2, 5, 3]
    y, state = module(x, lengths=lengths)
    packed, found = module(pack_padded_sequence(x, lengths, enforce_sorted=False))
    assert_same([pad_packed_sequence(packed)[0], found], [y, state])
    assert_same(module(x[:, 1])[0], y[:, 1])
    module.batch_first = True
    assert_same(module(x.transpose(0, 1), lengths=lengths)[0], y.transpose(0, 1))


@KINDS
def test_the_rest_of_pytorch(kind, device):
    module, (x, *_) = drawn(kind, 3, 2, 2, 4, 2, eps=1e-2)
    module, x = module.to(device), x.to(device)
    expected = trained(module, [x], device, module.parameters())
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for other in (compiled, pickle.loads(pickle.dumps(module))):
        assert_same(trained(other, [x], device, other.parameters()), expected)
    assert_same(torch.export.export(module, (x,)).module()(x), flat(module(x)))
    assert_same(
        torch.func.grad(lambda x: module(x)[0].sum())(x),
        torch.autograd.grad(module(x.requires_grad_())[0].sum(), x),
    )
    assert torch.autograd.gradgradcheck(lambda x: module(x)[0], [x], fast_mode=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_layers": 0}, "num_layers is 0"),
        ({"dropout": 2}, "dropout is 2"),
        ({"eps": -1}, "eps is -1"),
    ],
)
def test_a_bad_setting_is_named(options, cause):
    with pytest.raises(ValueError, match=f"LayerNormGRU: {cause}"):
        LayerNormGRU(4, 4, **options)


def test_cudnn_says_that_it_has_none(gpu):
    with pytest.raises(unspool.UnsupportedError, match="cuDNN has no layer_norm_"):
        LayerNormLSTM(4, 8, device=gpu, engine="cudnn")(torch.ones(2, 1, 4, device=gpu))
