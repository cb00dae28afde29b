"""The operators `unspool::rnn` and `unspool::rnn_backward`, on time-major sequences.

`mode` is that of `torch.nn.RNNBase`, and `weights` are in its order. `lengths` and `resets` are on
the CPU. An output that does not apply, or was not wanted, is empty.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unspool._arguments import lengths_of
from unspool._frameworks import refuse_pinned
from unspool._native import core
from unspool.torch import _composed, _switches
from unspool.torch._fallback import needs_composed_backward
from unspool.torch._memory import reporting_memory
from unspool.torch._operator import (
    FRAMEWORK,
    Node,
    below_autograd,
    capsule,
    define,
    is_plain,
    profiled,
    take_tape,
    token_for,
)

_CELLS = {
    "LSTM": core.Cell.lstm,
    "GRU": core.Cell.gru,
    "RNN_TANH": core.Cell.tanh,
    "RNN_RELU": core.Cell.relu,
}

_INPUTS = (
    "Tensor x, Tensor? h0, Tensor? c0, Tensor? lengths, Tensor? resets, "
    "str mode, bool bidirectional, bool bias, bool projected, str engine, Tensor[] weights"
)


class _Inputs(NamedTuple):
    x: Tensor
    h0: Tensor | None
    c0: Tensor | None
    lengths: Tensor | None
    resets: Tensor | None
    mode: str
    bidirectional: bool
    bias: bool
    projected: bool
    engine: str
    weights: Sequence[Tensor]

    @property
    def members(self) -> int:
        """Weights in one layer and direction."""
        return 2 + 2 * self.bias + self.projected

    def states(self, wanted_h: bool = True, wanted_c: bool = True) -> list[Tensor | None]:
        x = self.x
        slots, batch = len(self.weights) // self.members, x.shape[1]
        rows, size = self.weights[1].shape
        return [
            x.new_empty((slots, batch, size)) if wanted_h else None,
            x.new_empty((slots, batch, rows // 4)) if wanted_c and self.mode == "LSTM" else None,
        ]

    def outputs(self) -> list[Tensor | None]:
        steps, batch, _ = self.x.shape
        width = (1 + self.bidirectional) * self.weights[1].shape[1]
        return [self.x.new_empty((steps, batch, width)), *self.states()]

    def gradients(self, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Of x, h0 and c0, and of all the weights in the packed layout."""
        x = self.x
        return [
            x.new_empty(x.shape) if wanted[0] else None,
            *self.states(wanted[1], wanted[2]),
            x.new_empty(sum([w.numel() for w in self.weights])) if wanted[3] else None,
        ]

    def filled(self, results: Iterable[Tensor | None]) -> tuple[Tensor, ...]:
        """An operator cannot return None."""
        return tuple([self.x.new_empty(0) if t is None else t for t in results])

    def check_capture(self, stream: int) -> None:
        name = self.mode.lower()
        refuse_pinned(name, stream, lengths=self.lengths, resets=self.resets)
        if self.resets is not None and core.is_capturing(stream):
            message = f"{name}: every replay of this CUDA graph will have the present resets"
            warnings.warn(message, stacklevel=1)

    def call(self) -> core.RnnCall:
        own, members = list(map(FRAMEWORK.to_dlpack, self.weights)), self.members
        slots: list[object] = []
        for first in range(0, len(own), members):
            slots += own[first : first + 2]
            slots.append(own[first + members - 1] if self.projected else None)
            slots += own[first + 2 : first + 4] if self.bias else (None, None)
        return core.RnnCall(
            _CELLS[self.mode],
            capsule(self.x),
            core.Weights(slots, self.bidirectional),
            capsule(self.h0),
            capsule(self.c0),
            lengths_of(self.mode.lower(), "lengths", self.lengths),
            capsule(self.resets),
            False,
            0.0,
            0,
        )


@reporting_memory
def _forward(record: bool, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs(*arguments)
    outputs, x = given.outputs(), given.x
    y, h, c = map(capsule, outputs)
    if stream := FRAMEWORK.stream(x):
        given.check_capture(stream)
    tape = given.call().forward(
        y,
        h,
        c,
        FRAMEWORK.allocator(x),
        stream,
        _switches.options(given.engine, x, "rnn"),
        record,
    )
    return *given.filled(outputs), token_for(tape)


@reporting_memory
def _gradients(
    token: Tensor,
    y: Tensor,
    incoming: Sequence[Tensor | None],
    wanted: Sequence[bool],
    given: _Inputs,
) -> list[Tensor | None]:
    while (tape := take_tape(token)) is None:
        y, _, _, token = _forward(True, *given)
    dy, dh, dc = map(capsule, incoming)
    gradients = given.gradients(wanted)
    dx, dh0, dc0, packed = map(capsule, gradients)
    given.call().backward(
        tape,
        capsule(y),
        dy,
        dh,
        dc if given.mode == "LSTM" else None,
        dx,
        dh0,
        dc0,
        packed,
        FRAMEWORK.allocator(y),
        FRAMEWORK.stream(y),
    )
    return gradients


def _backward(token: Tensor, y: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs(*arguments[4:])
    return given.filled(_gradients(token, y, arguments[:3], arguments[3], given))


def run(*arguments: Any) -> tuple[Tensor, ...]:
    """`unspool::rnn`, on the fields of `_Inputs`."""
    x, h0, c0, lengths, resets = arguments[:5]
    if lengths is not None or resets is not None:
        lengths = None if lengths is None else lengths.cpu()
        resets = None if resets is None else resets.to("cpu", torch.bool)
        arguments = (x, h0, c0, lengths, resets, *arguments[5:])
    tensors = (x, h0, c0, lengths, resets, *arguments[10])
    if not is_plain(tensors):
        return rnn(False, *arguments)  # type: ignore[no-any-return]
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
        return profiled("unspool::rnn", _apply_plainly, True, arguments[5:10], *tensors)  # type: ignore[no-any-return]
    return profiled("unspool::rnn", _forward, False, *arguments)


class UnspoolRnn(Node):
    """Takes whether the call `is_plain`, the settings among `_Inputs`, and then the tensors."""

    @staticmethod
    def forward(ctx: Any, plain: bool, settings: tuple[Any, ...], *tensors: Any) -> Any:
        arguments: Any = (True, *tensors[:5], *settings, tensors[5:])
        y, h, c, token = _forward(*arguments) if plain else below_autograd(rnn, *arguments)
        ctx.save_for_backward(token, y, *tensors)
        ctx.plain, ctx.settings = plain, settings
        ctx.set_materialize_grads(False)
        return y, h, c, token

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        token, y, *saved = ctx.saved_tensors
        given, needs = _Inputs._make((*saved[:5], *ctx.settings, saved[5:])), ctx.needs_input_grad
        wanted = [*needs[2:5], any(needs[7:])]
        if ctx.plain and not torch.is_grad_enabled() and is_plain((y, *incoming)):
            name = "unspool::rnn_backward"
            gradients = profiled(name, _gradients, token, y, incoming[:3], wanted, given)
        elif needs_composed_backward(incoming):
            return None, None, *_composed_gradients(saved, ctx.settings, needs[2:], incoming[:3])
        else:
            filled = rnn_backward(token, y, *incoming[:3], wanted, *given)
            gradients = [g if asked else None for g, asked in zip(filled, wanted, strict=True)]
        return None, None, *gradients[:3], None, None, *_unpacked(gradients[3], given.weights)


def _composed_gradients(
    tensors: Sequence[Any],
    settings: tuple[Any, ...],
    wanted: Sequence[bool],
    incoming: Sequence[Tensor | None],
) -> list[Tensor | None]:
    def composed(*own: Any) -> Sequence[Tensor]:
        arguments: Any = (*own[:5], *settings[:4], list(own[5:]))
        return _composed.recurrent(*arguments)[: 3 if settings[0] == "LSTM" else 2]

    return _composed.gradients(composed, tensors, wanted, incoming)


# `Function.apply` first looks for the transforms of `torch.func`, which a plain call has none of.
_apply_plainly: Callable[..., Any] = super(torch.autograd.Function, UnspoolRnn).apply


def _unpacked(packed: Tensor | None, weights: Sequence[Tensor]) -> list[Tensor | None]:
    """The packed layout has all the matrices, and then all the biases."""
    if packed is None:
        return [None] * len(weights)
    shapes = [weight.shape for weight in weights]
    sizes = [shape[0] * shape[1] for shape in shapes if len(shape) == 2]
    parts = packed.split_with_sizes(sizes + [shape[0] for shape in shapes if len(shape) == 1])
    matrices, biases = iter(parts), iter(parts[len(sizes) :])
    return [next(matrices).view(*shape) if len(shape) == 2 else next(biases) for shape in shapes]


def _describe(_: bool, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs(*arguments)
    return *given.filled(given.outputs()), token_for(None)


def _describe_backward(*arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs(*arguments[6:])
    return given.filled(given.gradients(arguments[5]))


rnn = define(
    f"rnn(bool record, {_INPUTS}) -> (Tensor y, Tensor h, Tensor c, Tensor token)",
    _forward,
    _describe,
    lambda _, *a: UnspoolRnn.apply(False, a[5:10], *a[:5], *a[10]),  # type: ignore[no-untyped-call]
)
rnn_backward = define(
    "rnn_backward(Tensor token, Tensor y, Tensor? dy, Tensor? dh, Tensor? dc, bool[] wanted, "
    f"{_INPUTS}) -> (Tensor dx, Tensor dh0, Tensor dc0, Tensor packed)",
    _backward,
    _describe_backward,
)
