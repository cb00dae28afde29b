"""ONNX's LSTM, GRU, RNN and Attention nodes, as calls of unspool on tensors.

Arguments and results are in ONNX's order, and attributes under its names.
"""

import math

import torch

import unspool
import unspool.torch

# Where each of PyTorch's gates stands among ONNX's.
GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}


def recurrent(
    kind, x, w, r, b=None, lengths=None, h0=None, c0=None, *, hidden_size, direction=b"forward",
    layout=0,
):  # fmt: skip
    module = getattr(unspool.torch, kind)(
        x.shape[2], hidden_size, bias=b is not None, bidirectional=len(w) == 2, device=x.device
    )
    members = {"weight_ih": w, "weight_hh": r}
    if b is not None:
        members["bias_ih"], members["bias_hh"] = b.chunk(2, 1)
    module.load_state_dict(
        {
            f"{name}_l0{'_reverse' * side}": own.unflatten(0, (-1, hidden_size))[
                GATES[kind]
            ].flatten(0, 1)
            for name, both in members.items()
            for side, own in enumerate(both)
        }
    )
    x, h0, c0 = (t.transpose(0, 1) if layout and t is not None else t for t in (x, h0, c0))
    turn = (lambda t: t.flip(0)) if direction == b"reverse" else (lambda t: t)
    y, final = module(turn(x), (h0, c0) if kind == "LSTM" else h0, lengths=lengths)
    y = turn(y).unflatten(2, (len(w), hidden_size))
    states = final if kind == "LSTM" else [final]
    if layout:
        return y.transpose(0, 1), *(s.transpose(0, 1) for s in states)
    return y.transpose(1, 2), *states


def attention(
    q, k, v, mask=None, past_k=None, past_v=None, kv_lengths=None, *, is_causal=0, scale=None,
    q_num_heads=None, kv_num_heads=None, left_window_size=-1, right_window_size=-1,
    qk_matmul_output_mode=0, softmax_precision=None,
):  # fmt: skip
    """Gives no scores, which a fused kernel never holds."""
    joined, dtype, offset = q.dim() == 3, q.dtype, 0
    if joined:
        q = q.unflatten(2, (q_num_heads, -1)).transpose(1, 2)
        k, v = (t.unflatten(2, (kv_num_heads, -1)).transpose(1, 2) for t in (k, v))
    if past_k is not None:
        k, v, offset = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2), past_k.shape[2]
    elif kv_lengths is not None:
        offset = kv_lengths.view(-1, 1, 1, 1) - q.shape[2]
    if mask is not None:
        hidden = False if mask.dtype == torch.bool else -math.inf
        mask = torch.nn.functional.pad(mask, (0, k.shape[2] - mask.shape[-1]), value=hidden)

    left, right = (None if n < 0 else n for n in (left_window_size, right_window_size))
    options = {"causal": bool(is_causal), "window": (left, right)}
    # After a cache, ONNX counts a query's place from the cache's end, which takes a mask here.
    if past_k is not None or kv_lengths is not None:
        places = [torch.arange(t.shape[2], device=q.device) for t in (q, k)]
        ahead = places[1] - places[0][:, None] - offset
        right = 0 if is_causal else right
        band = ahead.clamp(-math.inf if left is None else -left, right).eq(ahead)
        mask = band if mask is None else torch.where(band, mask, hidden)
        options = {"kv_lengths": kv_lengths}

    *operands, mask = (
        t if t is None or t.dtype == torch.bool else t.float() for t in (q, k, v, mask)
    )
    y = unspool.attention(*operands, mask=mask, scale=scale, **options).to(dtype)
    return y.transpose(1, 2).flatten(2) if joined else y, k, v
