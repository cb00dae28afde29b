"""PyTorch's `scaled_dot_product_attention`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from unspool._native import core
from unspool.torch import _composed, _fallback, _shortcut, _switches
from unspool.torch._attention_op import run

_OP = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    segments: Tensor | None = None,
) -> Tensor:
    """As in `torch.nn.functional`. A mask and `is_causal` may be given together, and both apply.

    `segments` is [batch, length], for operands of [batch, heads, length, size]. A query sees only
    the keys whose integer equals its own.
    """
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        operands = query, key, value, attn_mask, segments
        out = _by_unspool(*operands, dropout_p, is_causal, scale, enable_gqa)
        if out is not None:
            return out
    attn_mask = _composed.within_segments(attn_mask, segments)
    if is_causal and attn_mask is not None:
        attn_mask, is_causal = _composed.with_causality(attn_mask, query, key), False
    return functional.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _by_unspool(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    segments: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor | None:
    """None leaves the call to PyTorch's function."""
    if segments is not None and query.dim() != 4:
        raise ValueError(f"{_OP}: with segments, query must be [batch, heads, length, size]")
    if mask is None and segments is None and not dropout:
        out = _shortcut.attention(query, key, value, causal, scale, grouped)
        if out is not None:
            return out
    # The lazy masks of torch.nn.attention.bias are tensors whose own values mean nothing.
    if mask is not None and hasattr(mask, "_materialize"):
        mask = mask._materialize(query.device)
    if obstacle := _fallback.obstacle(query, (key, value, mask, segments)):
        _fallback.record("attention", obstacle)
        # PyTorch's fused kernels lack most of the derivatives that a transform may ask for.
        if obstacle != _fallback.TRANSFORMED or query.is_nested:
            return None
    (q, k, v), dtype = _switches.cast([query, key, value])
    if mask is not None and mask.dtype in (torch.float32, query.dtype, dtype):
        mask = mask.to(q.dtype)

    leading = None
    if not _is_plain(q, k, v, grouped):
        leading, q, k, v, mask = _broadcast(q, k, v, mask, grouped)
    if obstacle:
        mask = _composed.within_segments(mask, segments)
        out = _composed.attention(
            q, k, v, mask, causal, scale, lambda weights: functional.dropout(weights, dropout)
        )
    else:
        seed = torch.randint(2**62, (), device=q.device) if dropout else None
        try:
            out = run(q, k, v, mask, segments, seed, float(dropout), bool(causal), scale)
        except core.UnsupportedError as refusal:
            if _fallback.names_an_engine():
                raise
            _fallback.record("attention", str(refusal))
            return None
    if leading is not None:
        out = out.reshape(*leading, *out.shape[2:])
    return out if out.dtype == dtype else out.to(dtype)


def _is_plain(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> bool:
    """Whether the operator takes them as they are."""
    if not q.dim() == k.dim() == v.dim() == 4:
        return False
    (batch, heads, _, _), (k_batch, k_heads, _, _), (v_batch, v_heads, _, _) = (
        q.shape, k.shape, v.shape,
    )  # fmt: skip
    alike = batch == k_batch == v_batch and k_heads == v_heads
    return alike and (grouped or k_heads == heads or k_heads == 1)


def _broadcast(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, grouped: bool
) -> tuple[tuple[int, ...], Tensor, Tensor, Tensor, Tensor | None]:
    """The axes before the last two, and the operands with all but the heads as one batch axis."""
    least = 3 if grouped else 2
    if min(q.dim(), k.dim(), v.dim()) < least:
        raise ValueError(f"{_OP}: query, key and value need {least} dimensions or more")
    if grouped:
        if q.shape[-3] % k.shape[-3] or q.shape[-3] % v.shape[-3]:
            raise ValueError(f"{_OP}: the heads of key and of value must divide those of query")
        k, v = (t.repeat_interleave(q.shape[-3] // t.shape[-3], -3) for t in (k, v))
    leading = tuple(torch.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2]))  # type: ignore[no-untyped-call]
    batch, heads = math.prod(leading[:-1]), math.prod(leading[-1:])

    def fold(t: Tensor) -> Tensor:
        return t.expand(*leading, *t.shape[-2:]).reshape(batch, heads, *t.shape[-2:])

    if mask is not None and mask.dim() > 2:
        mask = fold(mask)
    return leading, fold(q), fold(k), fold(v), mask
