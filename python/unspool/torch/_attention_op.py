"""The operators `unspool::attention` and `unspool::attention_backward`.

Tensors are [batch, heads, length, size], as for `unspool.attention`. `seed` is one int64.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unspool._native import core
from unspool.torch import _composed, _switches
from unspool.torch._fallback import needs_composed_backward
from unspool.torch._memory import reporting_memory
from unspool.torch._operator import (
    Node,
    below_autograd,
    blank_tape,
    define,
    is_plain,
    no_tape,
    profiled,
    shown,
)

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? segments, Tensor? seed, "
    "float dropout, bool causal, float? scale"
)


class _Inputs(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    segments: Tensor | None
    seed: Tensor | None
    dropout: float
    causal: bool
    scale: float | None

    def output(self) -> Tensor:
        return laid_out_like(self.q, self.v.shape[3])

    def gradients(self) -> tuple[Tensor, ...]:
        return tuple(laid_out_like(t, t.shape[3]) for t in (self.q, self.k, self.v))

    def tape(self, record: bool) -> Tensor:
        q = self.q
        if not record:
            return no_tape(q)
        return blank_tape(q, math.prod(q.shape[:3]), core.attention_tape_size(q.element_size()))

    def call(self) -> core.AttentionCall:
        seed = None if self.seed is None else self.seed.to(self.q.device)
        q, k, v, mask, segments, seed_array = shown((*self[:5], seed))
        return core.AttentionCall(
            q, k, v, mask, self.causal, self.scale, self.dropout, seed_array, segments=segments
        )

    def composed_gradients(self, wanted: Sequence[bool], dout: Tensor) -> list[Tensor | None]:
        """Of q, k, v and the mask, in memory quadratic in the length."""
        factors = self.dropout_factors() if self.dropout else 1.0

        def composed(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> list[Tensor]:
            mask = _composed.within_segments(mask, self.segments)
            settings = (self.causal, self.scale, lambda weights: weights * factors)
            return [_composed.attention(q, k, v, mask, *settings)]

        return _composed.gradients(composed, self[:4], wanted, [dout])

    def dropout_factors(self) -> Tensor:
        """What dropout made of each weight. Only the engine knows its mask, so we ask it: with
        even weights and an identity matrix for values, the output is zero where one was dropped."""
        q, k = torch.zeros_like(self.q), torch.zeros_like(self.k)
        keys, size = self.v.shape[2:]
        identity = torch.eye(keys, math.ceil(keys / size) * size, dtype=q.dtype, device=q.device)
        parts = [
            attention(False, q, k, v.expand_as(self.v).contiguous(), None, *self[4:])[0]
            for v in torch.split(identity, size, 1)
        ]
        kept = torch.cat(parts, 3)[..., :keys] != 0
        gain = 1 / (1 - self.dropout) if self.dropout < 1 else 0.0
        return kept.to(torch.promote_types(q.dtype, torch.float32)) * gain


def laid_out_like(t: Tensor, size: int) -> Tensor:
    batch, heads, length, own_size = t.shape
    # This is the cheapest way, and generating a token is bound by the host.
    if size == own_size and t.is_contiguous():
        return torch.empty_like(t, memory_format=torch.contiguous_format)
    if heads > 1 and length > 1 and 0 < t.stride(1) < t.stride(2):
        strides = (length * heads * size, size, heads * size, 1)
        return t.new_empty_strided((batch, heads, length, size), strides)
    return t.new_empty((batch, heads, length, size))


@reporting_memory
def _output(q: Tensor, given: _Inputs, tape: core.Tape | None) -> Tensor:
    out = given.output()
    given.call().forward(_switches.context("", q, "matmul"), tape, *shown([out]))
    return out


def run(*arguments: Any) -> Tensor:
    """The output of `unspool::attention`, on the fields of `_Inputs`."""
    tensors = arguments[:5]
    if is_plain(tensors) and not (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
    ):
        return profiled("unspool::attention", _output, tensors[0], _Inputs._make(arguments), None)
    return attention(False, *arguments)[0]  # type: ignore[no-any-return]


class UnspoolAttention(Node):
    """Takes the fields of `_Inputs`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        out, tape = below_autograd(attention, True, *arguments)
        ctx.save_for_backward(tape, out, *arguments[:6])
        ctx.settings = arguments[6:]
        ctx.set_materialize_grads(False)
        return out, tape

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        tape, out, *saved = ctx.saved_tensors
        given = _Inputs(*saved, *ctx.settings)
        dout, needs, rest = incoming[0], ctx.needs_input_grad[:4], [None] * 5
        if dout is None:
            return (None,) * len(given)
        if needs_composed_backward([dout]):
            return *given.composed_gradients(needs, dout), *rest
        # No engine has the mask's gradient.
        dmask = given.composed_gradients([False] * 3 + [True], dout)[3] if needs[3] else None
        return *attention_backward(tape, out, dout, *given), dmask, *rest


def _forward(record: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    given = _Inputs._make(arguments)
    tape = given.tape(record)
    return _output(given.q, given, core.Tape(*shown([tape])) if record else None), tape


def _describe(record: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    given = _Inputs._make(arguments)
    return given.output(), given.tape(record)


def _differentiate(record: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    out, tape = UnspoolAttention.apply(*arguments)  # type: ignore[no-untyped-call]
    return out, tape if record else no_tape(out)


@reporting_memory
def _backward(tape: Tensor, out: Tensor, dout: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs._make(arguments)
    gradients = given.gradients()
    context = _switches.context("", out, "matmul")
    given.call().backward(context, core.Tape(*shown([tape])), *shown((out, dout, *gradients)))
    return gradients


attention = define(
    f"attention(bool record, {_INPUTS}) -> (Tensor out, Tensor tape)",
    _forward,
    _describe,
    _differentiate,
)
attention_backward = define(
    f"attention_backward(Tensor tape, Tensor out, Tensor dout, {_INPUTS}) "
    "-> (Tensor dq, Tensor dk, Tensor dv)",
    _backward,
    lambda *arguments: _Inputs._make(arguments[3:]).gradients(),
)
