"""The operators `unspool::attention` and `unspool::attention_backward`.

Tensors are [batch, heads, length, size], as for `unspool.attention`. `seed` is on the CPU.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unspool._native import core
from unspool.torch import _switches
from unspool.torch._memory import reporting_memory
from unspool.torch._operator import (
    FRAMEWORK,
    Node,
    below_autograd,
    capsule,
    define,
    is_plain,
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

    def mask_gradient(self, out: Tensor, dout: Tensor) -> Tensor:
        """No engine has it, so it is computed from all the scores at once."""
        assert self.mask is not None
        if self.dropout:
            raise NotImplementedError("unspool has no gradient for attn_mask under dropout")
        dtype = torch.promote_types(self.q.dtype, torch.float32)
        q, k, v, out, dout = (t.to(dtype) for t in (self.q, self.k, self.v, out, dout))
        k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
        scale = 1 / math.sqrt(q.shape[3]) if self.scale is None else self.scale
        scores = scale * q @ k.mT + self.mask
        if self.causal:
            scores = scores + scores.new_full(scores.shape[2:], -math.inf).triu(1)
        weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
        gradient: Tensor = weights * (dout @ v.mT - (dout * out).sum(-1, keepdim=True))
        return gradient.sum_to_size(self.mask.shape).to(self.mask.dtype)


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
        return _compute(False, *arguments)[0]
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
        dmask = given.mask_gradient(out, incoming[0]) if ctx.needs_input_grad[3] else None
        return *attention_backward(token, out, incoming[0], *given), dmask, *[None] * 4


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
