"""A stack of recurrent layers on time-major or packed input, for the modules and for `enable`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unspool.torch import _composed, _switches
from unspool.torch._recurrent_op import run

Layout = tuple[str, bool, bool, bool, float, str, int, float]
"""mode, bidirectional, bias, projected, epsilon, engine, layers and dropout. A plain tuple is made
in a tenth of the time of a named one."""

Outputs = tuple[Tensor, Tensor, Tensor]
"""y, h and c. Only an LSTM's c means anything."""

Stack = Callable[[Tensor, Any, Any, Any, Any, Layout, list[Tensor]], Outputs]


def fused(
    x: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    layout: Layout,
    weights: list[Tensor],
) -> Outputs:
    """On our engines."""
    layers, dropout = layout[6:]
    on_cpu = x.is_cpu
    if on_cpu or torch._C._is_any_autocast_enabled():
        (x, h0, c0, *weights), dtype = _switches.cast([x, h0, c0, *weights])
    if dropout and layers > 1:
        y, h, c = _with_dropout(x, h0, c0, lengths, resets, layout, weights)
    else:
        y, h, c = run(x, h0, c0, lengths, resets, *layout[:6], weights)
    if on_cpu and y.dtype != dtype:
        return y.to(dtype), h.to(dtype), c.to(dtype)
    # The backward pass reads y. On the CPU, PyTorch lets the caller change it in place.
    return y.clone() if on_cpu and y.requires_grad else y, h, c


def _with_dropout(
    x: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    layout: Layout,
    weights: list[Tensor],
) -> Outputs:
    """PyTorch's own dropout follows its generators, in a CUDA graph and a checkpoint too."""
    layers, dropout = layout[6:]
    each = len(weights) // layers
    hs, cs = (_by_layer(state, layers) for state in (h0, c0))
    for i in range(layers):
        x = torch.nn.functional.dropout(x, dropout) if i else x
        own = weights[i * each : (i + 1) * each]
        x, hs[i], cs[i] = run(x, hs[i], cs[i], lengths, resets, *layout[:6], own)
    return x, torch.cat(hs), torch.cat(cs)


def _by_layer(state: Tensor | None, layers: int) -> list[Any]:
    return [None] * layers if state is None else list(state.tensor_split(layers))


def composed(
    x: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    layout: Layout,
    weights: list[Tensor],
) -> Outputs:
    """On PyTorch's elementary operators."""
    mode, bidirectional, bias, projected, epsilon, _, _, dropout = layout
    return _composed.recurrent(
        x, h0, c0, lengths, resets, mode, bidirectional, bias, projected, weights, dropout, epsilon
    )


def packed(
    stack: Stack,
    data: Tensor,
    batch_sizes: Tensor,
    batch: int,
    h0: Tensor | None,
    c0: Tensor | None,
    layout: Layout,
    weights: list[Tensor],
) -> Outputs:
    """Runs `stack` on a packed sequence. The states are in the order of its lengths."""
    steps, features = batch_sizes.shape[0], data.shape[1]
    live = torch.arange(batch, device="cpu") < batch_sizes.unsqueeze(1)
    rows = torch.nonzero_static(live.flatten(), size=data.shape[0]).squeeze(1)
    rows = rows.to(data.device, non_blocking=True)
    x = data.new_zeros(steps * batch, features).index_copy_(0, rows, data)
    y, h, c = stack(x.view(steps, batch, features), h0, c0, live.sum(0), None, layout, weights)
    return y.flatten(0, 1).index_select(0, rows), h, c
