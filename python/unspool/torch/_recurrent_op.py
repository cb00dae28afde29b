"""The operators `unspool::rnn` and `unspool::rnn_backward`, on time-major sequences.

`mode` is that of `torch.nn.RNNBase`, and `weights` are in its order. `lengths` and `resets` are on
the CPU. An output that does not apply, or was not wanted, is empty.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from unspool._arguments import lengths_of
from unspool._native import core
from unspool.torch import _switches
from unspool.torch._operator import (
    FRAMEWORK,
    Node,
    below_autograd,
    capsule,
    define,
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

    def states(self, wanted_h: bool = True, wanted_c: bool = True) -> tuple[Tensor, Tensor]:
        slots, batch = len(self.weights) // self.members, self.x.shape[1]
        rows, size = self.weights[1].shape
        return (
            self.x.new_empty((slots, batch, size) if wanted_h else 0),
            self.x.new_empty((slots, batch, rows // 4) if wanted_c and self.mode == "LSTM" else 0),
        )

    def outputs(self) -> tuple[Tensor, Tensor, Tensor]:
        steps, batch, _ = self.x.shape
        width = (1 + self.bidirectional) * self.weights[1].shape[1]
        return self.x.new_empty((steps, batch, width)), *self.states()

    def gradients(self, wanted: Sequence[bool]) -> tuple[Tensor, ...]:
        """Of x, h0 and c0, and of all the weights in the packed layout."""
        return (
            self.x.new_empty(self.x.shape if wanted[0] else 0),
            *self.states(wanted[1], wanted[2]),
            self.x.new_empty(sum(w.numel() for w in self.weights) if wanted[3] else 0),
        )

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


def _forward(record: bool, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs(*arguments)
    y, h, c = given.outputs()
    tape = given.call().forward(
        capsule(y),
        capsule(h),
        capsule(c) if given.mode == "LSTM" else None,
        FRAMEWORK.allocator(y),
        FRAMEWORK.stream(y),
        _switches.options(given.engine, y, "rnn"),
        record,
    )
    return y, h, c, token_for(tape)


def _backward(
    token: Tensor,
    y: Tensor,
    dy: Tensor | None,
    dh: Tensor | None,
    dc: Tensor | None,
    wanted: Sequence[bool],
    *arguments: Any,
) -> tuple[Tensor, ...]:
    while (tape := take_tape(token)) is None:
        y, _, _, token = _forward(True, *arguments)
    given = _Inputs(*arguments)
    gradients = given.gradients(wanted)
    dx, dh0, dc0, packed = [capsule(g) if wanted[i] else None for i, g in enumerate(gradients)]
    given.call().backward(
        tape,
        capsule(y),
        capsule(dy),
        capsule(dh),
        capsule(dc) if given.mode == "LSTM" else None,
        dx,
        dh0,
        dc0,
        packed,
        FRAMEWORK.allocator(y),
        FRAMEWORK.stream(y),
    )
    return gradients


class UnspoolRnn(Node):
    """Takes the fields of `_Inputs`, with the weights spread out."""

    @staticmethod
    def forward(ctx: Any, *spread: Any) -> Any:
        y, h, c, token = below_autograd(rnn, True, *spread[:10], spread[10:])
        ctx.save_for_backward(token, y, *spread[:5], *spread[10:])
        ctx.settings = spread[5:10]
        ctx.set_materialize_grads(False)
        return y, h, c, token

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        token, y, *saved = ctx.saved_tensors
        weights, needs = saved[5:], ctx.needs_input_grad
        wanted = [*needs[:3], any(needs[10:])]
        *gradients, packed = rnn_backward(
            token, y, *incoming[:3], wanted, *saved[:5], *ctx.settings, weights
        )
        return (
            *(g if asked else None for g, asked in zip(gradients, wanted, strict=False)),
            *[None] * 7,
            *(_unpacked(packed, weights) if wanted[3] else [None] * len(weights)),
        )


def _unpacked(packed: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """The packed layout has all the matrices, and then all the biases."""
    shapes = [weight.shape for weight in weights]
    sizes = [shape[0] * shape[1] for shape in shapes if len(shape) == 2]
    parts = packed.split_with_sizes(sizes + [shape[0] for shape in shapes if len(shape) == 1])
    matrices, biases = iter(parts), iter(parts[len(sizes) :])
    return [next(matrices).view(shape) if len(shape) == 2 else next(biases) for shape in shapes]


rnn = define(
    f"rnn(bool record, {_INPUTS}) -> (Tensor y, Tensor h, Tensor c, Tensor token)",
    _forward,
    lambda _, *arguments: (*_Inputs(*arguments).outputs(), token_for(None)),
    lambda _, *arguments: UnspoolRnn.apply(*arguments[:-1], *arguments[-1]),  # type: ignore[no-untyped-call]
)
rnn_backward = define(
    "rnn_backward(Tensor token, Tensor y, Tensor? dy, Tensor? dh, Tensor? dc, bool[] wanted, "
    f"{_INPUTS}) -> (Tensor dx, Tensor dh0, Tensor dc0, Tensor packed)",
    _backward,
    lambda *arguments: _Inputs(*arguments[6:]).gradients(arguments[5]),
)
