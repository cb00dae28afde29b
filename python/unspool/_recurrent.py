"""LSTM, GRU and plain recurrent networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from unspool import _tape
from unspool._arguments import Lengths, Options, dropout_of, lengths_of, options_of, pair
from unspool._frameworks import export, export_mask, framework_of, refuse_pinned
from unspool._native import core
from unspool._tape import Tape
from unspool._weights import read_weights

Array = TypeVar("Array")

_LSTM, _GRU = core.Cell.lstm, core.Cell.gru
_PLAIN_CELLS = {"tanh": core.Cell.tanh, "relu": core.Cell.relu}


@dataclass(frozen=True)
class RnnGradients(Generic[Array]):
    x: Array
    h0: Array
    c0: Array | None
    """None but for an LSTM."""
    weights: dict[str, Array]
    """Under the weights' own names. Empty if they were not asked for."""


def lstm(
    x: Array,
    weights: Mapping[str, Array],
    state: tuple[Array | None, Array | None] | None = None,
    *,
    lengths: Lengths | None = None,
    resets: Any = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    tape: Tape | None = None,
    engine: str | None = None,
    tf32: bool = False,
    deterministic: bool = False,
    tune: bool | None = None,
) -> tuple[Array, tuple[Array, Array]]:
    """Runs an LSTM and returns `y, (h, c)`, with the shapes and gate order of `torch.nn.LSTM`.

    Args:
        x: [steps, batch, features], or [batch, steps, features] if `batch_first`.
        weights: arrays under PyTorch's names, or the result of `pack`. The names give the
            layers, the directions, the biases and the projection.
        state: `(h0, c0)`, each [layers * directions, batch, size]. Zeros if left out.
        lengths: steps in each sequence, in any order. Past its end `y` is zero, and an empty
            sequence passes its state through. An array on the GPU stays there, unchecked: a
            length out of range counts as the nearest within it.
        resets: a boolean, integer or float array with the first two axes of `x`, on either
            device. The state is zeroed before each step whose mark is not zero, and no gradient
            crosses it. The reverse direction is cut at the same places.
        dropout: the probability of dropping an output of any layer but the last.
        seed: fixes the dropout mask, which is then the same on every engine. It is an integer,
            or an array of one int64 on the device of `x`, which a CUDA graph reads at each replay.
        tape: records the call for `lstm_backward`.
        engine: "cpu", "cuda", "cudnn", or one algorithm such as "cudnn:standard". By default
            the one that is expected to finish first.
        tf32: lets float32 products on the GPU round their operands to TF32.
        deterministic: gives the same bits on every run, and so does not tune.
        tune: when to time the candidates, which waits for the stream. By default once a problem
            has come back often enough to repay that; if true at first sight; if false never.
    """
    h0, c0 = pair("lstm", "state", "h0, c0", state)
    options = options_of("lstm", engine, tf32, deterministic, tune)
    y, h, c = _forward(
        "lstm", _LSTM, x, weights, h0, c0, lengths, resets, batch_first, dropout, seed, tape,
        options,
    )  # fmt: skip
    return y, (h, c)


def gru(
    x: Array,
    weights: Mapping[str, Array],
    state: Array | None = None,
    *,
    lengths: Lengths | None = None,
    resets: Any = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    tape: Tape | None = None,
    engine: str | None = None,
    tf32: bool = False,
    deterministic: bool = False,
    tune: bool | None = None,
) -> tuple[Array, Array]:
    """Runs a GRU and returns `y, h`, like `torch.nn.GRU`. The arguments are those of `lstm`."""
    options = options_of("gru", engine, tf32, deterministic, tune)
    return _forward(
        "gru", _GRU, x, weights, state, None, lengths, resets, batch_first, dropout, seed, tape,
        options,
    )[:2]  # fmt: skip


def rnn(
    x: Array,
    weights: Mapping[str, Array],
    state: Array | None = None,
    *,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
    lengths: Lengths | None = None,
    resets: Any = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    tape: Tape | None = None,
    engine: str | None = None,
    tf32: bool = False,
    deterministic: bool = False,
    tune: bool | None = None,
) -> tuple[Array, Array]:
    """Runs a plain RNN and returns `y, h`, like `torch.nn.RNN`. See `lstm` for the arguments."""
    cell = plain_cell(nonlinearity)
    options = options_of("rnn", engine, tf32, deterministic, tune)
    return _forward(
        "rnn", cell, x, weights, state, None, lengths, resets, batch_first, dropout, seed, tape,
        options,
    )[:2]  # fmt: skip


def plain_cell(nonlinearity: str) -> core.Cell:
    if nonlinearity not in _PLAIN_CELLS:
        raise ValueError(f"rnn: nonlinearity is {nonlinearity!r}, but must be 'tanh' or 'relu'")
    return _PLAIN_CELLS[nonlinearity]


def lstm_backward(
    tape: Tape,
    dy: Array | None,
    dstate: tuple[Array | None, Array | None] | None = None,
    *,
    weights: bool = True,
) -> RnnGradients[Array]:
    """The gradients of the call on `tape`, from those of `y` and `(h, c)`. None stands for zeros.

    `weights=False` saves the work of the weights' gradients.
    """
    return _backward("lstm", tape, dy, *pair("lstm_backward", "dstate", "dh, dc", dstate), weights)


def gru_backward(
    tape: Tape, dy: Array | None, dstate: Array | None = None, *, weights: bool = True
) -> RnnGradients[Array]:
    """Like `lstm_backward`, for `gru`."""
    return _backward("gru", tape, dy, dstate, None, weights)


def rnn_backward(
    tape: Tape, dy: Array | None, dstate: Array | None = None, *, weights: bool = True
) -> RnnGradients[Array]:
    """Like `lstm_backward`, for `rnn`."""
    return _backward("rnn", tape, dy, dstate, None, weights)


def _forward(
    op: str,
    cell: core.Cell,
    x: Any,
    weights: Mapping[str, Any],
    h0: Any,
    c0: Any,
    lengths: Lengths | None,
    resets: Any,
    batch_first: bool,
    dropout: float,
    seed: Any,
    tape: Tape | None,
    options: Options,
) -> tuple[Any, Any, Any]:
    framework = framework_of(op, "x", x)
    read, stream = read_weights(op, weights), framework.stream(x)
    refuse_pinned(op, stream, lengths=lengths, resets=resets)
    listed, on_gpu = lengths_of(op, "lengths", lengths, framework, x)
    call = core.RnnCall(
        cell,
        export(op, "x", x),
        read.native,
        export(op, "h0", h0),
        export(op, "c0", c0),
        on_gpu,
        export_mask(op, "resets", resets, framework, x),
        listed,
        bool(batch_first),
        *dropout_of(op, dropout, seed),
    )
    y_shape, h_shape, c_shape = call.shapes()
    y, h = framework.empty(y_shape, x), framework.empty(h_shape, x)
    c = framework.empty(c_shape, x) if c_shape else None
    recorded = _tape.blank(op, tape)
    call.forward(
        core.Context(stream, framework.lender(x), framework.threads(), *options),
        recorded,
        framework.export(y),
        framework.export(h),
        framework.export(c) if c_shape else None,
    )
    framework.finish(x)
    if tape is not None:
        _tape.write(tape, op, (call, recorded, framework, x, y, read, h_shape, c_shape))
    return y, h, c


def _backward(op: str, tape: Tape, dy: Any, dh: Any, dc: Any, weights: bool) -> RnnGradients[Any]:
    call, recorded, framework, x, y, read, h_shape, c_shape = _tape.read(tape, op)
    name = f"{op}_backward"
    dx, dh0 = framework.empty(x.shape, x), framework.empty(h_shape, x)
    dc0 = framework.empty(c_shape, x) if c_shape else None
    packed = framework.empty((read.native.packed_size(),), x) if weights else None
    call.backward(
        core.Context(framework.stream(x), framework.lender(x), framework.threads()),
        recorded,
        framework.export(y),
        export(name, "dy", dy),
        export(name, "dh", dh),
        export(name, "dc", dc),
        *(None if out is None else framework.export(out) for out in (dx, dh0, dc0, packed)),
    )
    framework.finish(x)
    _tape.clear(tape)
    return RnnGradients(dx, dh0, dc0, read.views(packed, framework) if weights else {})
