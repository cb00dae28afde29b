"""One primitive for all the operators: its calls through XLA's FFI, its derivative and its `vmap`.

csrc/bindings/xla.cpp receives the calls, and fixes the order of their operands and results.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from unspool._native import core

# Arrays, or their shapes, with None for each that is left out.
Slots = Sequence[Any]

for _platform in ("cpu", "CUDA"):
    for _name, _handler in core.xla_handlers(on_gpu=_platform == "CUDA").items():
        jax.ffi.register_ffi_target(f"unspool_{_name}", _handler, platform=_platform)


@dataclasses.dataclass(frozen=True)
class Call(abc.ABC):
    """All of a call but its arrays. Each field reaches the handler as an attribute."""

    target: ClassVar[str]
    # The operands whose batch axis may have the size 1, to serve all of the batch.
    broadcasting: ClassVar[tuple[int, ...]] = ()

    engine: str
    tf32: bool
    deterministic: bool
    tune: int
    dropout: float

    @abc.abstractmethod
    def results(self, operands: Slots) -> Slots:
        """Their shapes."""

    @abc.abstractmethod
    def tape_bytes(self, operands: Slots) -> int: ...

    @abc.abstractmethod
    def gradients(self, wanted: Sequence[bool]) -> dict[int, bool]:
        """The operands that have a result in the backward pass, and whether to ask for each."""

    @abc.abstractmethod
    def batch_axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of the first operands, and of the results. The other operands have none."""

    def __call__(self, *operands: Any) -> list[Any]:
        present = tuple(each is not None for each in operands)
        results = _primitive.bind(*_varying_alike(_given(operands)), call=self, present=present)
        return _spread(results, self.results(operands))


def _given(slots: Slots) -> list[Any]:
    return [each for each in slots if each is not None]


def _spread(values: Sequence[Any], pattern: Slots) -> list[Any]:
    """Undoes `_given`. The pattern has None or False where one is left out."""
    each = iter(values)
    return [None if mark is None or mark is False else next(each) for mark in pattern]


def _varying_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """Under `shard_map`, this is what sums a shared weight's gradient over the devices."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*axes)
    return [
        jax.lax.pcast(array, tuple(every - own), to="varying") if every - own else array
        for array, own in zip(arrays, axes, strict=True)
    ]


def _invoke(call: Call, target: str, operands: Slots, shapes: Slots) -> list[Any]:
    def marks(slots: Slots) -> str:
        return "".join("0" if each is None else "1" for each in slots)

    attributes = {
        name: np.int64(value) if isinstance(value, int) else value
        for name, value in vars(call).items()
    }
    like = jax.typeof(_given(operands)[0])
    typed = [
        jax.ShapeDtypeStruct(
            s.shape,
            s.dtype,
            sharding=like.sharding.update(spec=()),
            manual_axis_type=like.manual_axis_type,
        )
        if like.manual_axis_type.varying
        else s
        for s in _given(shapes)
    ]
    handler = jax.ffi.ffi_call(f"unspool_{target}", typed, vmap_method="sequential")
    results = handler(
        *_given(operands), operands=marks(operands), results=marks(shapes), **attributes
    )
    return _spread(results, shapes)


def _evaluate(*arrays: Any, call: Call, present: tuple[bool, ...]) -> list[Any]:
    operands = _spread(arrays, present)
    return _given(_invoke(call, call.target, operands, [*call.results(operands), None]))


def _differentiate(
    arrays: Sequence[Any], tangents: Sequence[Any], *, call: Call, present: tuple[bool, ...]
) -> Any:
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    asked = call.gradients([bool(each) for each in _spread(moving, present)])

    def forward(*arrays: Any) -> Any:
        operands = _spread(arrays, present)
        # Rounded up, so that it stays aligned where `scan` stacks it.
        tape = jax.ShapeDtypeStruct(((call.tape_bytes(operands) // 256 + 1) * 256,), np.uint8)
        *results, tape = _invoke(call, call.target, operands, [*call.results(operands), tape])
        return _given(results), (tape, results[0], operands)

    def backward(saved: Any, incoming: Sequence[Any]) -> Any:
        tape, output, operands = saved
        incoming = [None if isinstance(each, _Zero) else each for each in incoming]
        shapes = [operands[place] if wanted else None for place, wanted in asked.items()]
        arguments = [tape, output, *_spread(incoming, call.results(operands)), *operands]
        results = (
            _invoke(call, f"{call.target}_backward", arguments, shapes)
            if _given(shapes)
            else shapes
        )
        found = dict(zip(asked, results, strict=True))
        return tuple(found.get(place) for place, there in enumerate(present) if there)

    @jax.custom_vjp
    def function(*arrays: Any) -> Any:
        return _evaluate(*arrays, call=call, present=present)

    function.defvjp(lambda *a: forward(*(each.value for each in a)), backward, symbolic_zeros=True)

    def of_moving(*own: Any) -> Any:
        changed = _spread(own, moving)
        return function(*(a if c is None else c for a, c in zip(arrays, changed, strict=True)))

    primals, directions = (
        [each for each, moves in zip(values, moving, strict=True) if moves]
        for values in (arrays, tangents)
    )
    return jax.jvp(of_moving, primals, directions)


def _map(
    arrays: Sequence[Any], mapped: Sequence[int | None], *, call: Call, present: tuple[bool, ...]
) -> tuple[list[Any], list[int]]:
    """Makes the mapped axis part of the batch. Mapped weights take a loop, and so does dropout,
    whose mask must be that of a single call."""
    operands, places = _spread(arrays, present), _spread(mapped, present)
    axes, result_axes = call.batch_axes()
    if call.dropout or _given(places[len(axes) :]):
        stacks = [
            jnp.moveaxis(a, p, 0) for a, p in zip(operands, places, strict=True) if p is not None
        ]

        def one(slices: Sequence[Any]) -> list[Any]:
            own = _spread(slices, [place is not None for place in places])
            return _given(
                call(*(a if s is None else s for a, s in zip(operands, own, strict=True)))
            )

        results = jax.lax.map(one, stacks)
        return results, [0] * len(results)

    count = next(a.shape[p] for a, p in zip(operands, places, strict=True) if p is not None)
    first = operands[0].shape
    batch = first[axes[0] + (places[0] is not None and places[0] <= axes[0])]
    for i, axis in enumerate(axes):
        array, place = operands[i], places[i]
        if array is None or (place is None and i in call.broadcasting and array.shape[axis] == 1):
            continue
        array = jnp.expand_dims(array, axis) if place is None else jnp.moveaxis(array, place, axis)
        before, after = array.shape[:axis], array.shape[axis + 2 :]
        whole = jnp.broadcast_to(array, (*before, count, batch, *after))
        operands[i] = whole.reshape(*before, count * batch, *after)
    folded = [
        (r, axis) for r, axis in zip(call(*operands), result_axes, strict=True) if r is not None
    ]
    results = [r.reshape(*r.shape[:a], count, batch, *r.shape[a + 1 :]) for r, a in folded]
    return results, [axis for _, axis in folded]


def _describe(*arrays: Any, call: Call, present: tuple[bool, ...]) -> list[Any]:
    like = arrays[0]
    return [
        like.update(shape=s.shape, weak_type=False, sharding=like.sharding.update(spec=()))
        for s in _given(call.results(_spread(arrays, present)))
    ]


_Zero = jax.custom_derivatives.SymbolicZero
_primitive = Primitive("unspool")
_primitive.multiple_results = True
_primitive.def_impl(jax.jit(_evaluate, static_argnames=("call", "present")))
_primitive.def_abstract_eval(_describe)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_primitive] = _differentiate
batching.primitive_batchers[_primitive] = _map
