"""PyTorch's `scaled_dot_product_attention`."""

import math

import torch
from torch import Tensor

from unspool.torch import _switches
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
) -> Tensor:
    """As in `torch.nn.functional`. A mask and `is_causal` may be given together, and both apply."""
    if query.is_nested or key.is_nested or value.is_nested:
        raise NotImplementedError(f"{_OP}: unspool takes no nested tensors")
    # The lazy masks of torch.nn.attention.bias are tensors whose own values mean nothing.
    if attn_mask is not None and hasattr(attn_mask, "_materialize"):
        attn_mask = attn_mask._materialize(query.device)
    (q, k, v), dtype = _switches.cast([query, key, value])
    mask = attn_mask
    if mask is not None and mask.dtype in (torch.float32, query.dtype, dtype):
        mask = mask.to(q.dtype)
    seed = torch.randint(2**62, (), device="cpu") if dropout_p else None

    leading = None
    if not _is_plain(q, k, v, enable_gqa):
        leading, q, k, v, mask = _broadcast(q, k, v, mask, enable_gqa)
    out = run(q, k, v, mask, seed, float(dropout_p), bool(is_causal), scale)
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
