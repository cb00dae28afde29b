"""scaled_dot_product_attention against PyTorch's plain one."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, bias, sdpa_kernel
from twins import assert_same, trained

from unspool.torch import scaled_dot_product_attention as attend


def expected_of(function, inputs):
    with sdpa_kernel(SDPBackend.MATH):
        return trained(function, [t.double() for t in inputs], "cpu")


# The axes before the last two, of query, key and value, and enable_gqa.
LEADING = [
    ((), (), (), False),
    ((3,), (3,), (3,), False),
    ((2, 4), (2, 4), (2, 4), False),
    ((2, 4), (2, 1), (2, 1), False),
    ((1, 4), (2, 4), (4,), False),
    ((2, 3, 2), (2, 1, 2), (2, 3, 2), False),
    ((2, 4), (2, 2), (2, 2), True),
    ((2, 4), (2, 2), (2, 1), True),
    ((6,), (3,), (3,), True),
]


@pytest.mark.parametrize("masking", ["none", "causal", "boolean", "additive"])
@pytest.mark.parametrize("leading", LEADING, ids=str)
def test_outputs_and_gradients_are_those_of_pytorch(device, leading, masking):
    rng = random.Random(f"{leading} {masking}")
    queries, keys, size, value_size = (rng.randint(1, 40) for _ in range(4))
    tails = (queries, size), (keys, size), (keys, value_size)
    inputs = [
        torch.randn(*a, *b, dtype=torch.float64) for a, b in zip(leading, tails, strict=False)
    ]
    options = {"scale": rng.choice([None, 0.2]), "enable_gqa": leading[3]}
    options["is_causal"] = masking == "causal"
    shape = [*(rng.choice([1, n]) for n in leading[0][rng.randint(0, 1) :]), queries, keys]
    allowed = torch.rand(shape) < 0.7
    allowed[..., 0, :] = False
    if masking == "additive":
        inputs.append(torch.randn(shape, dtype=torch.float64).masked_fill(~allowed, -math.inf))

    def through(function):
        def call(q, *rest):
            masks = [allowed.to(q.device)] * (masking == "boolean")
            return function(q, *rest, *masks, **options)

        return call

    assert_same(
        trained(through(attend), inputs, device),
        expected_of(through(F.scaled_dot_product_attention), inputs),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_with_a_float32_mask_and_heads_inside(device, dtype):
    inputs = [torch.randn(2, 64, 4, 32).to(dtype).transpose(1, 2) for _ in range(3)]
    mask = torch.randn(64, 64).to(dtype).float()
    found = trained(lambda *qkv: attend(*qkv, mask.to(device)), inputs, device)
    assert found[0].dtype == dtype
    assert found[0].transpose(1, 2).is_contiguous()
    assert_same(found, expected_of(lambda *t: F.scaled_dot_product_attention(*t, mask), inputs))


def test_a_mask_and_causality_both_apply(device):
    inputs = [torch.randn(2, 2, n, 8, dtype=torch.float64) for n in (5, 7, 7)]
    inputs.append(torch.randn(2, 5, 7, dtype=torch.float64))
    future = torch.full((5, 7), -math.inf).triu(1)
    assert_same(
        trained(lambda *t: attend(*t, is_causal=True), inputs, device),
        expected_of(lambda *t: F.scaled_dot_product_attention(*t[:3], t[3] + future), inputs),
    )


def under_vmap(*arguments, **options):
    return torch.func.vmap(lambda q: attend(q, *arguments[1:], **options))(arguments[0][None])[0]


@pytest.mark.parametrize("route", ["eager", "compiled", "scripted", "vmap"])
def test_segments_are_sequences_side_by_side(device, route):
    function = {
        "eager": lambda: attend,
        "compiled": lambda: torch.compile(attend, fullgraph=True, backend="aot_eager"),
        "scripted": lambda: torch.jit.script(attend),
        "vmap": lambda: under_vmap,
    }[route]()
    sizes = [5, 1, 12]
    segments = torch.arange(3).repeat_interleave(torch.tensor(sizes)).expand(2, -1).to(device)
    inputs = [torch.randn(2, 2, sum(sizes), 8, dtype=torch.float64) for _ in range(3)]

    def one_by_one(*qkv):
        parts = zip(*(t.split(sizes, 2) for t in qkv), strict=True)
        return torch.cat([F.scaled_dot_product_attention(*t, is_causal=True) for t in parts], 2)

    assert_same(
        trained(lambda *t: function(*t, is_causal=True, segments=segments), inputs, device),
        expected_of(one_by_one, inputs),
    )


def test_second_derivatives_keep_to_the_segments(device):
    segments = torch.tensor([[0, 0, 7, 7, 0]], device=device)
    inputs = [torch.randn(1, 1, 5, 2, dtype=torch.float64, device=device) for _ in range(3)]
    inputs = [t.requires_grad_() for t in inputs]
    out = attend(*inputs, segments=segments)
    plain = torch.autograd.grad(out, inputs, out.detach(), retain_graph=True)
    assert_same(torch.autograd.grad(out, inputs, out.detach(), create_graph=True), plain)
    assert torch.autograd.gradgradcheck(lambda *t: attend(*t, segments=segments), inputs)


@pytest.mark.parametrize("lazy", [bias.causal_lower_right, bias.causal_upper_left])
def test_lazy_causal_masks(device, lazy):
    inputs = [torch.randn(2, 2, n, 8, dtype=torch.float64) for n in (3, 7, 7)]
    assert_same(
        trained(lambda *t: attend(*t, lazy(3, 7)), inputs, device),
        expected_of(lambda *t: F.scaled_dot_product_attention(*t, lazy(3, 7)), inputs),
    )


def test_dropout_follows_the_seed_and_its_gradients_follow_its_mask(device):
    def dropped(seed, *qkv):
        torch.manual_seed(seed)
        return attend(*qkv, dropout_p=0.25)

    inputs = [torch.randn(1, 2, 48, 48, dtype=torch.float64) for _ in range(3)]
    q, k, _ = (t.to(device) for t in inputs)
    identity = torch.eye(48).to(q).expand_as(q)
    kept = dropped(5, q, k, identity).cpu() != 0
    assert 0.7 < kept.double().mean() < 0.8
    assert not torch.equal(kept, attend(q, k, identity, dropout_p=0.25).cpu() != 0)
    assert_same(
        trained(lambda *t: dropped(5, *t), inputs, device),
        expected_of(lambda q, k, v: ((q @ k.mT / 48**0.5).softmax(-1) * kept / 0.75) @ v, inputs),
    )


def test_what_is_wrong_raises():
    q = torch.randn(2, 4, 3, 8)
    with pytest.raises(RuntimeError, match="broadcast"):
        attend(q, q[:, :2], q[:, :2])
    with pytest.raises(ValueError, match="not a multiple"):
        attend(q, q[:, :3], q[:, :3], enable_gqa=True)
    with pytest.raises(ValueError, match="mask is float64"):
        attend(q, q, q, torch.zeros(3, 3, dtype=torch.float64))


def test_nested_tensors_go_to_pytorch():
    parts = [torch.randn(n, 4, 8) for n in (3, 5)]
    nested = torch.nested.nested_tensor(parts, layout=torch.jagged).transpose(1, 2)
    heads = [part.transpose(0, 1) for part in parts]
    assert_same(attend(nested, nested, nested).unbind(), [attend(t, t, t) for t in heads])
