"""Serves PyTorch's own recurrent operators, by kernels registered with its dispatcher.

Whatever calls `aten::lstm` and its like comes here: any subclass, and TorchScript too. The modules
have checked their arguments by then. What we still find wrong goes to PyTorch's kernel, so the
error is its own.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._C._dynamo import eval_frame

from unspool._native import core
from unspool.torch import _composed, _fallback, _layers
from unspool.torch._layers import Stack

_MODES = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN_TANH", "rnn_relu": "RNN_RELU"}
_CELLS = {"lstm_cell": "LSTM", "gru_cell": "GRU"}
_KEYS = ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA")

_library: torch.library.Library | None = None


class _Declined(Exception):
    """Gives the reason for leaving a call to PyTorch."""


def enable() -> contextlib.AbstractContextManager[Any]:
    """Sends every recurrent module of `torch.nn` to our engines, in all threads, until `disable`.

    As a context manager it does so for the block, and then leaves things as they were before.
    """
    global _library
    undo = contextlib.ExitStack()
    if _library is None:
        _library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        undo.callback(disable)
        for operator, serve, mode in _operators():
            # A cell's one step has nothing to fuse, and PyTorch's kernel is spared Python.
            if serve is _cell and not _fallback.names_an_engine():
                continue
            kernel = functools.partial(_kernel, operator, serve, mode)
            for key in _KEYS:
                _library.impl(operator, kernel, key)  # type: ignore[no-untyped-call]
            operator._dispatch_cache.clear()
    return undo


def disable() -> None:
    """Ends `enable`. It has no effect on our own modules, or on a pending backward pass."""
    global _library
    if _library is not None:
        _library._destroy()  # type: ignore[no-untyped-call]
        _library = None
        for operator, _, _ in _operators():
            operator._dispatch_cache.clear()


def _operators() -> list[tuple[Any, Callable[..., Any], str]]:
    aten = torch.ops.aten
    return [
        *((getattr(aten, name).input, _padded, mode) for name, mode in _MODES.items()),
        *((getattr(aten, name).data, _packed, mode) for name, mode in _MODES.items()),
        *((getattr(aten, name).default, _cell, mode) for name, mode in _CELLS.items()),
    ]


def _kernel(operator: Any, serve: Callable[..., Any], mode: str, *arguments: Any) -> Any:
    if torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PythonDispatcher):
        # A compiler or an exporter is at work, and has rules of its own for these operators.
        return operator.decompose(*arguments)
    try:
        return serve(mode, *arguments)
    except (_Declined, ValueError, TypeError) as refusal:
        reason = str(refusal)
    except core.UnsupportedError as refusal:
        if _fallback.names_an_engine():
            raise
        reason = str(refusal)
    _fallback.record(f"{mode}Cell" if serve is _cell else mode, reason)
    return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments)


# `torch.compile` runs PyTorch's recurrent modules eagerly, but would compile any Python they call.
eval_frame.set_code_exec_strategy(
    _kernel.__code__,
    eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP),
)


def _stack_for(x: Tensor, others: tuple[Tensor | None, ...], mode: str) -> Stack:
    obstacle = _fallback.obstacle(x, others)
    if obstacle == _fallback.TRANSFORMED:
        _fallback.record(mode, obstacle)
        return _layers.composed
    if obstacle:
        raise _Declined(obstacle)
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        raise _Declined("it is under autocast on the CPU, where PyTorch mixes types in its own way")
    if not x.numel():
        raise _Declined("its input is empty")
    return _layers.fused


def _prepare(
    mode: str,
    x: Tensor,
    hx: Any,
    weights: list[Tensor],
    bias: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
) -> tuple[Stack, Tensor, Tensor | None, _layers.Layout]:
    h0, c0 = hx if mode == "LSTM" else (hx, None)
    projected = c0 is not None and h0.shape[-1:] != c0.shape[-1:]
    expected = layers * (1 + bidirectional) * _composed.members(mode, bias, projected)
    if not weights or len(weights) != expected:
        raise _Declined("it has the wrong number of weights")
    layout = (mode, bidirectional, bias, projected, 0.0, "", layers, dropout if training else 0.0)
    return _stack_for(x, (h0, c0, *weights), mode), h0, c0, layout


def _padded(mode: str, x: Tensor, hx: Any, weights: list[Tensor], *options: Any) -> Any:
    *settings, batch_first = options
    stack, h0, c0, layout = _prepare(mode, x, hx, weights, *settings)
    if x.ndim != 3:
        raise _Declined(f"its input has {x.ndim} dimensions")
    y, h, c = stack(x.transpose(0, 1) if batch_first else x, h0, c0, None, None, layout, weights)
    y = y.transpose(0, 1) if batch_first else y
    return (y, h) if c0 is None else (y, h, c)


def _packed(
    mode: str, data: Tensor, batch_sizes: Tensor, hx: Any, weights: list[Tensor], *settings: Any
) -> Any:
    stack, h0, c0, layout = _prepare(mode, data, hx, weights, *settings)
    sizes = batch_sizes.tolist() if batch_sizes.is_cpu else []
    if data.ndim != 2 or sum(sizes) != len(data) or sizes != sorted(sizes, reverse=True):
        raise _Declined("its batch sizes do not describe its data")
    y, h, c = _layers.packed(stack, data, batch_sizes, sizes[0], h0, c0, layout, weights)
    return (y, h) if c0 is None else (y, h, c)


def _cell(mode: str, x: Tensor, hx: Any, *given: Any) -> Any:
    weights = [weight for weight in given if weight is not None]
    stack, h0, c0, layout = _prepare(mode, x, hx, weights, len(weights) > 2, 1, 0.0, False, False)
    if x.ndim != 2:
        raise _Declined(f"its input has {x.ndim} dimensions")
    c0 = None if c0 is None else c0.unsqueeze(0)
    _, h, c = stack(x.unsqueeze(0), h0.unsqueeze(0), c0, None, None, layout, weights)
    return h[0] if c0 is None else (h[0], c[0])
