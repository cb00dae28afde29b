"""The operators `unspool::rnn` and `unspool::rnn_backward`, on time-major sequences.

`mode` is a key of `CELLS`. `weights` are in the order of `torch.nn.RNNBase`, with a layer's norms
last. `lengths` and `resets` are on the device of `x` or the CPU. An output that does not apply, or
was not wanted, is empty.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unspool._frameworks import refuse_pinned
from unspool._native import core
from unspool.torch import _composed, _switches
from unspool.torch._fallback import needs_composed_backward
from unspool.torch._memory import reporting_memory
from unspool.torch._operator import (
    FRAMEWORK,
    Allocator,
    Node,
    allocator,
    below_autograd,
    blank_tape,
    define,
    dispatching,
    hooks_see_tapes,
    is_plain,
    no_tape,
    profiled,
    shown,
)

CELLS = {
    "LSTM": core.Cell.lstm,
    "GRU": core.Cell.gru,
    "RNN_TANH": core.Cell.tanh,
    "RNN_RELU": core.Cell.relu,
    "LAYER_NORM_LSTM": core.Cell.layer_norm_lstm,
    "LAYER_NORM_GRU": core.Cell.layer_norm_gru,
}

_INPUTS = (
    "Tensor x, Tensor? h0, Tensor? c0, Tensor? lengths, Tensor? resets, "
    "str mode, bool bidirectional, bool bias, bool projected, float epsilon, str engine, "
    "Tensor[] weights"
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
    epsilon: float
    engine: str
    weights: Sequence[Tensor]

    def sizes(self) -> tuple[int, int, int]:
        """The layers times the directions, and the sizes of h and of c, if there is a c."""
        rows, size = self.weights[1].shape
        slots = len(self.weights) // _composed.members(self.mode, self.bias, self.projected)
        return slots, size, rows // 4 if self.mode.endswith("LSTM") else 0

    def blank_outputs(self) -> list[Tensor | None]:
        (steps, batch, _), (slots, size, cell) = self.x.shape, self.sizes()
        return [
            self.x.new_empty(steps, batch, (1 + self.bidirectional) * size),
            self.x.new_empty(slots, batch, size),
            self.x.new_empty(slots, batch, cell) if cell else None,
        ]

    def tape(self, record: bool) -> Tensor:
        if not record:
            return no_tape(self.x)
        slots, size, cell = map(int, self.sizes())
        each = core.rnn_tape_size(
            CELLS[self.mode],
            self.x.element_size(),
            hidden=cell or size,
            projection=size if self.projected else 0,
            layers=slots // (1 + self.bidirectional),
            bidirectional=self.bidirectional,
        )
        return blank_tape(self.x, self.x.shape[0] * self.x.shape[1], each)

    def gradients(self, empty: Allocator, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Of x, h0 and c0, and of all the weights in the packed layout."""
        dtype, (steps, batch, width) = self.x.dtype, self.x.shape
        slots, size, cell = self.sizes()
        of_c = wanted[2] and cell
        return [
            empty((steps, batch, width), (batch * width, width, 1), dtype) if wanted[0] else None,
            empty((slots, batch, size), (batch * size, size, 1), dtype) if wanted[1] else None,
            empty((slots, batch, cell), (batch * cell, cell, 1), dtype) if of_c else None,
            empty((sum([w.numel() for w in self.weights]),), (1,), dtype) if wanted[3] else None,
        ]

    def filled(self, results: Iterable[Tensor | None]) -> tuple[Tensor, ...]:
        """An operator cannot return None."""
        return tuple([self.x.new_empty(0) if t is None else t for t in results])

    def check_capture(self) -> None:
        name, stream = self.mode.lower(), FRAMEWORK.stream(self.x)
        refuse_pinned(name, stream, lengths=self.lengths, resets=self.resets)
        if stream and self.resets is not None and self.resets.is_cpu and core.is_capturing(stream):
            warnings.warn(
                f"{name}: every replay of this CUDA graph will have the present resets, "
                "since they are on the CPU",
                stacklevel=1,
            )


@reporting_memory
def _outputs(x: Tensor, given: _Inputs, tape: core.Tape | None) -> tuple[Any, Any, Any]:
    if given.lengths is not None or given.resets is not None:
        given.check_capture()
    context = _switches.context(given.engine, x, "rnn")
    maker = allocator(x), x.dtype, None if FRAMEWORK.exchanges else FRAMEWORK.to_dlpack
    tensors = *shown(given[:5]), shown(given.weights)
    return core.RnnCall.run(CELLS[given.mode], *given[6:10], context, tape, *maker, *tensors)  # type: ignore[arg-type]


@reporting_memory
def _gradients(
    y: Tensor,
    given: _Inputs,
    tape: core.Tape,
    incoming: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    dy, dh, dc = incoming
    gradients = given.gradients(allocator(y), wanted)
    x, h0, c0, lengths, resets = shown(given[:5])
    cell = CELLS[given.mode]
    weights = core.Weights.of_module(shown(given.weights), cell, *given[6:9])
    call = core.RnnCall(cell, x, weights, h0, c0, lengths, resets, epsilon=given.epsilon)
    tensors = shown([y, dy, dh, dc if given.mode.endswith("LSTM") else None, *gradients])
    call.backward(_switches.context(given.engine, y, "rnn"), tape, *tensors)
    return gradients


def run(x: Tensor, h0: Any, c0: Any, lengths: Any, resets: Any, *rest: Any) -> tuple[Tensor, ...]:
    """`y, h, c` on the fields of `_Inputs`. Only an LSTM's `c` means anything."""
    if lengths is not None or resets is not None:
        lengths, resets = _placed(_integers(lengths, rest[0]), x), _placed(resets, x)
    tensors = (x, h0, c0, lengths, resets, *rest[6])
    plain = is_plain((x,), tensors[1:])
    if plain and not (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)):
        given = _Inputs._make((x, h0, c0, lengths, resets, *rest))
        y, h, c = profiled("unspool::rnn", _outputs, x, given, None)
    elif plain and not hooks_see_tapes():
        y, h, c = profiled("unspool::rnn", apply_plainly, core.Tape(), rest[:6], *tensors)
    else:
        y, h, c, _ = rnn(False, x, h0, c0, lengths, resets, *rest)
    return y, h, h if c is None else c


def _integers(lengths: Tensor | None, mode: str) -> Tensor | None:
    if lengths is None or lengths.dtype in (torch.int64, torch.int32):
        return lengths
    if lengths.is_floating_point() and lengths.numel():
        raise TypeError(f"{mode.lower()}: lengths takes integers, not {lengths.dtype}")
    return lengths.long()


def _placed(mask: Tensor | None, x: Tensor) -> Tensor | None:
    """A compiler may put the call in a CUDA graph, which would not read the CPU's memory again."""
    if mask is None or (mask.is_cpu and not torch.compiler.is_compiling()):
        return mask
    return mask.to(x.device, non_blocking=mask.is_cpu)


class UnspoolRnn(Node):
    """Takes the engine's tape if the call is plain, the settings among `_Inputs`, and then the
    tensors. Otherwise the tape is a tensor, and a fourth output."""

    @staticmethod
    def forward(ctx: Any, own: core.Tape | None, settings: tuple[Any, ...], *tensors: Any) -> Any:
        given = _Inputs._make((*tensors[:5], *settings, tensors[5:]))
        outputs: Sequence[Any] = (
            _outputs(given.x, given, own) if own else below_autograd(rnn, True, *given)
        )
        ctx.save_for_backward(None if own else outputs[3], outputs[0], *tensors)
        ctx.own, ctx.settings = own, settings
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        tape, y, *saved = ctx.saved_tensors
        given, needs = _Inputs._make((*saved[:5], *ctx.settings, saved[5:])), ctx.needs_input_grad
        wanted, incoming = [*needs[2:5], any(needs[7:])], incoming[:3]
        own, ctx.own = ctx.own, None
        if own and not torch.is_grad_enabled() and is_plain(incoming):
            name = "unspool::rnn_backward"
            gradients = profiled(name, _gradients, y, given, own, incoming, wanted)
        elif needs_composed_backward(incoming):
            return None, None, *_composed_gradients(saved, ctx.settings, needs[2:], incoming)
        else:
            # An engine's tape serves one pass, so under `retain_graph` the next has none.
            if tape is None:
                y, _, _, tape = rnn(True, *given)
            filled = rnn_backward(tape, y, *incoming, wanted, *given)
            gradients = [g if asked else None for g, asked in zip(filled, wanted, strict=True)]
        return None, None, *gradients[:3], None, None, *_unpacked(gradients[3], given.weights)


def _composed_gradients(
    tensors: Sequence[Any],
    settings: tuple[Any, ...],
    wanted: Sequence[bool],
    incoming: Sequence[Tensor | None],
) -> list[Tensor | None]:
    mode, bidirectional, bias, projected, epsilon, _ = settings

    def composed(x: Tensor, h0: Any, c0: Any, lengths: Any, resets: Any, *weights: Tensor) -> Any:
        y, h, c = _composed.recurrent(
            x, h0, c0, lengths, resets, mode, bidirectional, bias, projected, [*weights], 0, epsilon
        )
        return (y, h, c) if mode.endswith("LSTM") else (y, h)

    return _composed.gradients(composed, tensors, wanted, incoming)


# `Function.apply` first looks for the transforms of `torch.func`, which a plain call has none of.
apply_plainly: Callable[..., Any] = super(torch.autograd.Function, UnspoolRnn).apply


def _unpacked(packed: Tensor | None, weights: Sequence[Tensor]) -> list[Tensor | None]:
    """The packed layout has all the matrices, and then all the biases."""
    if packed is None:
        return [None] * len(weights)
    shapes = [weight.shape for weight in weights]
    sizes = [shape[0] * shape[1] for shape in shapes if len(shape) == 2]
    parts = packed.split_with_sizes(sizes + [shape[0] for shape in shapes if len(shape) == 1])
    matrices, biases = iter(parts), iter(parts[len(sizes) :])
    return [next(matrices).view(*shape) if len(shape) == 2 else next(biases) for shape in shapes]


def _forward(record: bool, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs._make(arguments)
    tape = given.tape(record)
    outputs = _outputs(given.x, given, core.Tape(*shown([tape])) if record else None)
    return *given.filled(outputs), tape


def _describe(record: bool, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs._make(arguments)
    return *given.filled(given.blank_outputs()), given.tape(record)


def _differentiate(record: bool, *a: Any) -> tuple[Tensor, ...]:
    y, h, c, tape = UnspoolRnn.apply(None, a[5:11], *a[:5], *a[11])  # type: ignore[no-untyped-call]
    return y, h, c, tape if record else no_tape(y)


def _backward(tape: Tensor, y: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs._make(arguments[4:])
    return given.filled(
        _gradients(y, given, core.Tape(*shown([tape])), arguments[:3], arguments[3])
    )


def _describe_backward(*arguments: Any) -> tuple[Tensor, ...]:
    given = _Inputs._make(arguments[6:])
    return given.filled(given.gradients(dispatching(given.x), arguments[5]))


rnn = define(
    f"rnn(bool record, {_INPUTS}) -> (Tensor y, Tensor h, Tensor c, Tensor tape)",
    _forward,
    _describe,
    _differentiate,
)
rnn_backward = define(
    "rnn_backward(Tensor tape, Tensor y, Tensor? dy, Tensor? dh, Tensor? dc, bool[] wanted, "
    f"{_INPUTS}) -> (Tensor dx, Tensor dh0, Tensor dc0, Tensor packed)",
    _backward,
    _describe_backward,
)
