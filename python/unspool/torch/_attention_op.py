"""The operators `unspool::attention` and `unspool::attention_backward`.

Tensors are [batch, heads, length, size], as for `unspool.attention`. `seed` is on the CPU.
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
    FRAMEWORK,
    Node,
    below_autograd,
    capsule,
    define,
    is_plain,
    profiled,
    take_tape,
    token_for,
)

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed, "
    "float dropout, bool causal, float? scale"
)


class _Inputs(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    seed: Tensor | None
    dropout: float
    causal: bool
    scale: float | None

    def output(self) -> Tensor:
        return _laid_out_like(self.q, self.v.shape[3])

    def gradients(self) -> tuple[Tensor, ...]:
        return tuple(_laid_out_like(t, t.shape[3]) for t in (self.q, self.k, self.v))

    def call(self) -> core.AttentionCall:
        if self.dropout and self.q.is_cuda and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError(
                "attention with dropout cannot be captured in a CUDA graph: "
                "every replay would drop the same weights"
            )
        return core.AttentionCall(
            capsule(self.q),
            capsule(self.k),
            capsule(self.v),
            capsule(self.mask),
            self.causal,
            None,
            None,
            None,
            None,
            self.scale,
            self.dropout,
            0 if self.seed is None else int(self.seed),
        )

    def composed_gradients(self, wanted: Sequence[bool], dout: Tensor) -> list[Tensor | None]:
        """Of q, k, v and the mask, in memory quadratic in the length."""
        factors = self.dropout_factors() if self.dropout else 1.0

        def composed(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> list[Tensor]:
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


def _laid_out_like(t: Tensor, size: int) -> Tensor:
    batch, heads, length, own_size = t.shape
    # This is the cheapest way, and generating a token is bound by the host.
    if size == own_size and t.is_contiguous():
        return torch.empty_like(t, memory_format=torch.contiguous_format)
    if heads > 1 and length > 1 and 0 < t.stride(1) < t.stride(2):
        strides = (length * heads * size, size, heads * size, 1)
        return t.new_empty_strided((batch, heads, length, size), strides)
    return t.new_empty((batch, heads, length, size))


@reporting_memory
def _compute(record: bool, *arguments: Any) -> tuple[Tensor, core.Tape | None]:
    given = _Inputs(*arguments)
    out = given.output()
    tape = given.call().forward(
        capsule(out),
        FRAMEWORK.allocator(out),
        FRAMEWORK.stream(out),
        _switches.options("", out, "matmul"),
        record,
    )
    return out, tape


def _forward(record: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    out, tape = _compute(record, *arguments)
    return out, token_for(tape)


def run(*arguments: Any) -> Tensor:
    """The output of `unspool::attention`, on the fields of `_Inputs`."""
    tensors = arguments[:4]
    if is_plain(tensors) and not (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
    ):
        return profiled("unspool::attention", _compute, False, *arguments)[0]
    return attention(False, *arguments)[0]  # type: ignore[no-any-return]


@reporting_memory
def _backward(token: Tensor, out: Tensor, dout: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    while (tape := take_tape(token)) is None:
        out, token = _forward(True, *arguments)
    given = _Inputs(*arguments)
    dq, dk, dv = given.gradients()
    given.call().backward(
        tape,
        capsule(out),
        capsule(dout),
        capsule(dq),
        capsule(dk),
        capsule(dv),
        FRAMEWORK.allocator(out),
        FRAMEWORK.stream(out),
    )
    return dq, dk, dv


class UnspoolAttention(Node):
    """Takes the fields of `_Inputs`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        out, token = below_autograd(attention, True, *arguments)
        ctx.save_for_backward(token, out, *arguments[:5])
        ctx.settings = arguments[5:]
        return out, token

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        token, out, *saved = ctx.saved_tensors
        given = _Inputs(*saved, *ctx.settings)
        dout, needs, rest = incoming[0], ctx.needs_input_grad[:4], [None] * 4
        if needs_composed_backward([dout]):
            return *given.composed_gradients(needs, dout), *rest
        # No engine has the mask's gradient.
        dmask = given.composed_gradients([False] * 3 + [True], dout)[3] if needs[3] else None
        return *attention_backward(token, out, dout, *given), dmask, *rest


attention = define(
    f"attention(bool record, {_INPUTS}) -> (Tensor out, Tensor token)",
    _forward,
    lambda _, *arguments: (_Inputs(*arguments).output(), token_for(None)),
    lambda _, *arguments: UnspoolAttention.apply(*arguments),  # type: ignore[no-untyped-call]
)
attention_backward = define(
    f"attention_backward(Tensor token, Tensor out, Tensor dout, {_INPUTS}) "
    "-> (Tensor dq, Tensor dk, Tensor dv)",
    _backward,
    lambda *arguments: _Inputs(*arguments[3:]).gradients(),
)
