"""The recurrent layers and attention as plain compositions of PyTorch's operators.

They are slow, but every transform, derivative and exporter of PyTorch knows their parts. The
recurrent ones are also valid TorchScript.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear


def members(mode: str, bias: bool, projected: bool) -> int:
    """How many weights a layer has in one direction."""
    norms = 2 if mode == "LAYER_NORM_LSTM" else 1 if mode == "LAYER_NORM_GRU" else 0
    return (4 if bias else 2) + (1 if projected else 0) + 2 * norms


def recurrent(
    x: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    mode: str,
    bidirectional: bool,
    bias: bool,
    projected: bool,
    weights: list[Tensor],
    dropout: float = 0.0,
    epsilon: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """y, h and c, as `unspool::rnn` gives them. Only an LSTM's c means anything."""
    live: Tensor | None = None
    if lengths is not None:
        steps = torch.arange(x.size(0), device=x.device)
        within = (steps.unsqueeze(1) < lengths.to(x.device)).unsqueeze(2)
        x, live = x.masked_fill(~within, 0), within
    cuts: list[Tensor | None] = [None, None]
    if resets is not None:
        marks = resets.to(x.device, torch.bool).unsqueeze(2)
        if live is not None:
            marks = marks & live
        # The reverse direction starts afresh at the step before a mark.
        cuts[0], cuts[1] = marks, torch.cat([marks[1:], torch.zeros_like(marks[:1])])

    directions = 2 if bidirectional else 1
    each = members(mode, bias, projected)
    hs: list[Tensor] = []
    cs: list[Tensor] = []
    for layer in range(len(weights) // (each * directions)):
        if layer > 0 and dropout > 0:
            x = torch.nn.functional.dropout(x, dropout)
        ys: list[Tensor] = []
        for direction in range(directions):
            slot = layer * directions + direction
            own = weights[slot * each : (slot + 1) * each]
            h = x.new_zeros([x.size(1), own[1].size(1)]) if h0 is None else h0[slot]
            c = x.new_zeros([x.size(1), own[1].size(0) // 4]) if c0 is None else c0[slot]
            y, h, c = _sweep(
                x, h, c, live, cuts[direction], mode, direction == 1, bias, epsilon, own
            )
            ys.append(y)
            hs.append(h)
            cs.append(c)
        x = torch.cat(ys, 2)
    return x, torch.stack(hs), torch.stack(cs)


def _sweep(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    live: Tensor | None,
    cuts: Tensor | None,
    mode: str,
    reverse: bool,
    bias: bool,
    epsilon: float,
    weights: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """One layer in one direction."""
    inputs = linear(x, weights[0], weights[2] if bias else None).unbind(0)
    ys: list[Tensor] = []
    for turn in range(len(inputs)):
        step = len(inputs) - 1 - turn if reverse else turn
        if cuts is not None:
            h, c = h.masked_fill(cuts[step], 0), c.masked_fill(cuts[step], 0)
        from_h = linear(h, weights[1], weights[3] if bias else None)
        if mode.startswith("LAYER_NORM"):
            norms = weights[4 if bias else 2 :]
            new_h, new_c = _normalised_cell(inputs[step] + from_h, h, c, norms, epsilon)
        else:
            new_h, new_c = _cell(mode, inputs[step], from_h, h, c)
        if len(weights) % 2 == 1:
            new_h = linear(new_h, weights[-1])
        if live is not None:
            new_h, new_c = torch.where(live[step], new_h, h), torch.where(live[step], new_c, c)
        h, c = new_h, new_c
        ys.append(h)
    y = torch.stack(ys) if len(ys) > 0 else h.unsqueeze(0)[:0]
    if reverse:
        y = y.flip(0)
    return y if live is None else y.masked_fill(~live, 0), h, c


def _cell(mode: str, from_x: Tensor, from_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    if mode == "LSTM":
        i, f, g, o = (from_x + from_h).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
    if mode == "GRU":
        xr, xz, xn = from_x.chunk(3, 1)
        hr, hz, hn = from_h.chunk(3, 1)
        n = (xn + (xr + hr).sigmoid() * hn).tanh()
        return n + (xz + hz).sigmoid() * (h - n), c
    return (from_x + from_h).tanh() if mode == "RNN_TANH" else (from_x + from_h).relu(), c


def _normalised_cell(
    sums: Tensor, h: Tensor, c: Tensor, norms: list[Tensor], epsilon: float
) -> tuple[Tensor, Tensor]:
    sums = layer_norm(sums, [sums.size(1)], norms[0], norms[1], epsilon)
    if len(norms) == 2:
        r, z, n = sums.chunk(3, 1)
        n = (r.sigmoid() * n).tanh()
        return n + z.sigmoid() * (h - n), c
    i, f, g, o = sums.chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    c = layer_norm(c, [c.size(1)], norms[2], norms[3], epsilon)
    return o.sigmoid() * c.tanh(), c


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    drop: Callable[[Tensor], Tensor],
) -> Tensor:
    """As `unspool::attention`, from all the scores at once. `drop` is dropout on the weights."""
    dtype = q.dtype
    q, k, v = (t.to(torch.promote_types(dtype, torch.float32)) for t in (q, k, v))
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = (1 / math.sqrt(q.shape[3]) if scale is None else scale) * q @ k.mT
    if causal:
        mask = with_causality(mask, q, k)
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    blind = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return (drop(weights) @ v).to(dtype)


def with_causality(mask: Tensor | None, q: Tensor, k: Tensor) -> Tensor:
    past = torch.ones([q.size(-2), k.size(-2)], dtype=torch.bool, device=q.device).tril()
    return _narrowed(mask, past)


def within_segments(mask: Tensor | None, segments: Tensor | None) -> Tensor | None:
    if segments is None:
        return mask
    return _narrowed(mask, (segments.unsqueeze(-1) == segments.unsqueeze(-2)).unsqueeze(-3))


def _narrowed(mask: Tensor | None, allowed: Tensor) -> Tensor:
    if mask is None:
        return allowed
    return mask & allowed if mask.dtype == torch.bool else mask.where(allowed, -math.inf)


def gradients(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Any],
    wanted: Sequence[bool],
    incoming: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Of the inputs that are wanted. In grad mode they can be differentiated in their turn."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be, or depend on, another. A view of each keeps their gradients apart.
        inputs = [t.view_as(t) if want else t for t, want in zip(inputs, wanted, strict=True)]
        pairs = zip(function(*inputs), incoming, strict=False)
        used = [(y, dy) for y, dy in pairs if dy is not None and y.requires_grad]
    found = iter(
        torch.autograd.grad(
            [y for y, _ in used],
            [t for t, want in zip(inputs, wanted, strict=True) if want],
            [dy for _, dy in used],
            create_graph=again,
            allow_unused=True,
        )
    )
    return [next(found) if want else None for want in wanted]
