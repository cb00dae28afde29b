"""Scaled dot-product attention."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unspool._arguments import integer, pair, real
from unspool._native import core
from unspool.jax._arguments import (
    array_of,
    lengths_and_stand_in,
    reals_of,
    seed_of,
    settings_of,
    stand_in,
)
from unspool.jax._ffi import Call, Slots

_OP = "attention"
# The operands are q, k, v, the mask, the two lengths, the segments and the seed.
_MASK = 3


def attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    mask: Any = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    q_lengths: Any = None,
    kv_lengths: Any = None,
    segments: Any = None,
    scale: float | None = None,
    dropout: float = 0.0,
    seed: Any = None,
    engine: str | None = None,
    tf32: bool | None = None,
    deterministic: bool = False,
    tune: bool | None = None,
) -> jax.Array:
    """`unspool.attention` on [batch, heads, length, size]. `seed` and `tf32` are as for `lstm`."""
    mask = array_of(_OP, "mask", mask)
    is_boolean = mask is None or mask.dtype == bool
    named = {"q": q, "k": k, "v": v, "mask": None if is_boolean else mask}
    (q, k, v, added), dtype = reals_of(_OP, named)
    q_lengths, like_q_lengths = lengths_and_stand_in(_OP, "q_lengths", q_lengths)
    kv_lengths, like_kv_lengths = lengths_and_stand_in(_OP, "kv_lengths", kv_lengths)
    segments = array_of(_OP, "segments", segments)
    if segments is not None and not jnp.issubdtype(segments.dtype, jnp.integer):
        raise ValueError(f"{_OP}: segments is {segments.dtype}, but must be integers")
    left, right = (
        None if bound is None else integer(_OP, "window", bound)
        for bound in pair(_OP, "window", "left, right", window)
    )
    scale = None if scale is None else real(_OP, "scale", scale)
    settings = settings_of(_OP, engine, tf32, deterministic, tune, dropout)
    core.AttentionCall(
        stand_in(q),
        stand_in(k),
        stand_in(v),
        stand_in(mask),
        scale=scale,
        dropout=settings[-1],
        left=left,
        right=right,
        q_lengths_array=like_q_lengths,
        kv_lengths_array=like_kv_lengths,
        segments=stand_in(segments, np.int32),
    ).shape()
    if mask is not None:
        mask = jnp.array(mask if is_boolean else added, copy=False, ndmin=4)
    call = _Attention(
        *settings,
        causal=bool(causal),
        scale=1 / math.sqrt(q.shape[3]) if scale is None else scale,
        left=q.shape[2] if left is None else left,
        right=k.shape[2] if right is None else right,
    )
    (out,) = call(q, k, v, mask, q_lengths, kv_lengths, segments, seed_of(_OP, dropout, seed))
    return jnp.asarray(out, dtype)


@dataclasses.dataclass(frozen=True)
class _Attention(Call):
    target = "attention"
    broadcasting = (_MASK,)

    causal: bool
    scale: float
    left: int
    right: int

    def results(self, operands: Slots) -> Slots:
        q, _, v, *_ = operands
        return [jax.ShapeDtypeStruct((*q.shape[:3], v.shape[3]), q.dtype)]

    def tape_bytes(self, operands: Slots) -> int:
        q = operands[0]
        each_row, fixed = core.attention_tape_size(q.dtype.itemsize)
        return int(math.prod(q.shape[:3]) * each_row + fixed)

    def gradients(self, wanted: Sequence[bool]) -> dict[int, bool]:
        if wanted[_MASK]:
            raise NotImplementedError(
                "attention: the mask has no gradient; put it in jax.lax.stop_gradient, or to "
                "learn it, use jax.nn.dot_product_attention"
            )
        return dict.fromkeys(range(_MASK), True)

    def batch_axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (0,) * 7, (0,)
