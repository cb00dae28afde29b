"""The usual calls, in the fewest steps, since a small one is bound by the host.

They have no errors and no fallbacks of their own. None sends the caller the long way.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _is_any_autocast_enabled
from torch.autograd import profiler

from unspool._native import core
from unspool.torch._attention_op import laid_out_like
from unspool.torch._operator import FRAMEWORK, allocator, hooks_see_tapes, look_plain
from unspool.torch._recurrent_op import CELLS, apply_plainly
from unspool.torch._switches import context

_ON_CPU = (torch.float32, torch.float64)
_FAILURES = (BufferError, IndexError, MemoryError, RuntimeError, TypeError, ValueError)


def _are_usual(tensors: Sequence[Tensor], rank: int) -> bool:
    first = tensors[0]
    return (
        look_plain(tensors)
        and FRAMEWORK.exchanges
        and (first.is_cuda or (first.is_cpu and first.dtype in _ON_CPU))
        and first.ndim == rank
        and not (_is_any_autocast_enabled() or profiler._is_profiler_enabled)
    )


def recurrent(module: Any, x: Tensor, hx: Any, weights: list[Tensor]) -> tuple[Any, Any] | None:
    """What a module gives for a batch with no masks."""
    mode, h0, c0 = module.mode, None, None
    if hx is None:
        tensors = (x, *weights)
    elif not mode.endswith("LSTM"):
        tensors = (x, h0 := hx, *weights)
    elif type(hx) in (tuple, list) and len(hx) == 2:
        tensors = (x, h0 := hx[0], c0 := hx[1], *weights)
    else:
        return None
    if not _are_usual(tensors, 3) or (module.dropout and module.training):
        return None

    both, bias, projected = bool(module.bidirectional), module.bias, module.proj_size > 0
    eps, engine, batch_first = module.eps, module.engine or "", module.batch_first
    try:
        x = x.transpose(0, 1) if batch_first else x
        if not (torch.is_grad_enabled() and _any_requires_grad(*tensors)):
            y, h, c = core.RnnCall.run(
                CELLS[mode], both, bias, projected, eps, context(engine, x, "rnn"), None,
                allocator(x), x.dtype, None, x, h0, c0, None, None, weights,
            )  # fmt: skip
        elif hooks_see_tapes():
            return None
        else:
            settings = mode, both, bias, projected, eps, engine
            y, h, c = apply_plainly(core.Tape(), settings, x, h0, c0, None, None, *weights)
            y = y.clone() if x.is_cpu else y  # As in `_layers.fused`.
    except _FAILURES:
        return None
    return y.transpose(0, 1) if batch_first else y, h if c is None else (h, c)


def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, grouped: bool
) -> Tensor | None:
    """With no mask, dropout or gradient, as in generating a token."""
    if not _are_usual((q, k, v), 4) or (torch.is_grad_enabled() and _any_requires_grad(q, k, v)):
        return None
    try:
        if not grouped and q.shape[1] != k.shape[1]:
            return None
        out = laid_out_like(q, v.shape[3])
        core.AttentionCall(q, k, v, None, causal, scale).forward(
            context("", q, "matmul"), None, out
        )
    except _FAILURES:
        return None
    return out
