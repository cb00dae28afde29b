"""LSTM, GRU and plain recurrent networks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import jax

from unspool._arguments import pair
from unspool._native import core
from unspool._recurrent import plain_cell
from unspool._weights import slots_of
from unspool.jax._arguments import (
    array_of,
    lengths_and_stand_in,
    reals_of,
    seed_of,
    settings_of,
    stand_in,
)
from unspool.jax._ffi import Call, Slots

# The operands are x, h0, c0, lengths, resets and the seed, and five a layer and direction.
_FIRST_WEIGHT, _MEMBERS = 6, 5


class Options(TypedDict, total=False):
    lengths: Any
    resets: Any
    batch_first: bool
    dropout: float
    seed: Any
    engine: str | None
    tf32: bool | None
    deterministic: bool
    tune: bool | None


def lstm(
    x: jax.Array,
    weights: Mapping[str, jax.Array],
    state: tuple[jax.Array | None, jax.Array | None] | None = None,
    **options: Unpack[Options],
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """Returns `y, (h, c)`. The arguments are those of `unspool.lstm` without `tape`, except:

    Args:
        seed: an integer or a key of `jax.random`, which may be traced. Dropout needs one.
        tf32: by default as in JAX's own products, which `jax.default_matmul_precision` decides.
    """
    h0, c0 = pair("lstm", "state", "h0, c0", state)
    y, h, c = _run("lstm", core.Cell.lstm, x, weights, h0, c0, **options)
    return y, (h, c)


def gru(
    x: jax.Array,
    weights: Mapping[str, jax.Array],
    state: jax.Array | None = None,
    **options: Unpack[Options],
) -> tuple[jax.Array, jax.Array]:
    """Returns `y, h`. See `lstm` for the arguments."""
    y, h = _run("gru", core.Cell.gru, x, weights, state, None, **options)
    return y, h


def rnn(
    x: jax.Array,
    weights: Mapping[str, jax.Array],
    state: jax.Array | None = None,
    *,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
    **options: Unpack[Options],
) -> tuple[jax.Array, jax.Array]:
    """Returns `y, h`. See `lstm` for the arguments."""
    y, h = _run("rnn", plain_cell(nonlinearity), x, weights, state, None, **options)
    return y, h


def _run(
    op: str,
    cell: core.Cell,
    x: Any,
    weights: Mapping[str, Any],
    h0: Any,
    c0: Any,
    /,
    *,
    lengths: Any = None,
    resets: Any = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: Any = None,
    engine: str | None = None,
    tf32: bool | None = None,
    deterministic: bool = False,
    tune: bool | None = None,
) -> list[Any]:
    names, bidirectional = slots_of(op, weights)
    named = {"x": x, "h0": h0, "c0": c0} | {name: weights.get(name) for name in names}
    (x, h0, c0, *members), dtype = reals_of(op, named)
    lengths, like_lengths = lengths_and_stand_in(op, "lengths", lengths)
    resets = array_of(op, "resets", resets)
    settings = settings_of(op, engine, tf32, deterministic, tune, dropout)
    call = _Recurrent(*settings, cell.value, bidirectional, bool(batch_first))
    core.RnnCall(
        cell,
        stand_in(x),
        core.Weights([stand_in(member) for member in members], bidirectional),
        stand_in(h0),
        stand_in(c0),
        like_lengths,
        stand_in(resets),
        batch_first=call.batch_first,
        dropout=call.dropout,
    ).shapes()
    results = call(x, h0, c0, lengths, resets, seed_of(op, dropout, seed), *members)
    return [result.astype(dtype) for result in results if result is not None]


@dataclasses.dataclass(frozen=True)
class _Recurrent(Call):
    target = "rnn"

    cell: int
    bidirectional: bool
    batch_first: bool

    def sizes(self, operands: Slots) -> tuple[int, int, int]:
        """The layers times the directions, the hidden size, and the projection's or 0."""
        _, weight_hh, weight_hr, *_ = weights = operands[_FIRST_WEIGHT:]
        projection, hidden = (0, weight_hh.shape[1]) if weight_hr is None else weight_hr.shape
        return len(weights) // _MEMBERS, hidden, projection

    def results(self, operands: Slots) -> Slots:
        x, (slots, hidden, projection) = operands[0], self.sizes(operands)
        batch, size = x.shape[not self.batch_first], projection or hidden
        shapes = [(*x.shape[:2], (1 + self.bidirectional) * size), (slots, batch, size)]
        c = jax.ShapeDtypeStruct((slots, batch, hidden), x.dtype)
        is_lstm = self.cell == core.Cell.lstm.value
        return [*(jax.ShapeDtypeStruct(shape, x.dtype) for shape in shapes), c if is_lstm else None]

    def tape_bytes(self, operands: Slots) -> int:
        x, (slots, hidden, projection) = operands[0], self.sizes(operands)
        layers = slots // (1 + self.bidirectional)
        each_row, fixed = core.rnn_tape_size(
            core.Cell(self.cell), x.dtype.itemsize, hidden, projection, layers, self.bidirectional
        )
        return int(x.shape[0] * x.shape[1] * each_row + fixed)

    def gradients(self, wanted: Sequence[bool]) -> dict[int, bool]:
        weights = dict.fromkeys(range(_FIRST_WEIGHT, len(wanted)), any(wanted[_FIRST_WEIGHT:]))
        return dict(enumerate(wanted[:3])) | weights

    def batch_axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        axis = int(not self.batch_first)
        return (axis, 1, 1, 0, axis), (axis, 1, 1)
