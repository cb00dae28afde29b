"""Recurrent weights under PyTorch's names, loose or packed."""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from unspool._frameworks import Framework, Shape, export, framework_of
from unspool._native import core

Array = TypeVar("Array")

# In the order that the compiled module takes them.
_MEMBERS = ("weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh")
_NAME = re.compile(rf"(?:{'|'.join(_MEMBERS)})_l(0|[1-9][0-9]*)(_reverse)?")


@dataclass(frozen=True)
class Weights:
    native: core.Weights
    shapes: dict[str, Shape]

    def views(self, buffer: Any, framework: Framework) -> dict[str, Any]:
        """The parts of a packed buffer, by name."""
        offsets = self.native.offsets(framework.export(buffer))
        return {
            name: buffer[offset : offset + math.prod(shape)].reshape(shape)
            for (name, shape), offset in zip(self.shapes.items(), offsets, strict=True)
        }


class PackedWeights(Mapping[str, Array]):
    """Weights in one buffer, made by `pack`. Its values are views, so an update in place counts."""

    def __init__(self, weights: Weights, views: dict[str, Array]) -> None:
        self._weights = weights
        self._views = views

    def __getitem__(self, name: str) -> Array:
        return self._views[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __reduce__(self) -> tuple[Any, ...]:
        return pack, (self._views,)


def pack(weights: Mapping[str, Array]) -> PackedWeights[Array]:
    """Copies weights into the layout that the engines read, to spare each call that work."""
    loose = read_weights("pack", dict(weights) if isinstance(weights, Mapping) else weights)
    like = weights["weight_ih_l0"]
    framework = framework_of("pack", "weight_ih_l0", like)
    buffer = framework.empty((loose.native.packed_size(),), like)
    native = loose.native.packed(framework.export(buffer), framework.stream(like))
    framework.finish(like)
    return PackedWeights(Weights(native, loose.shapes), loose.views(buffer, framework))


def slots_of(op: str, weights: object) -> tuple[tuple[str, ...], bool]:
    """Every name that these layers could have, in order, and whether they go both ways."""
    if not isinstance(weights, Mapping):
        raise TypeError(
            f"{op}: weights must map names such as 'weight_ih_l0' to arrays, "
            f"not be a {type(weights).__name__}"
        )
    return _slots(op, tuple(weights))


@functools.lru_cache(maxsize=256)
def _slots(op: str, names: tuple[str, ...]) -> tuple[tuple[str, ...], bool]:
    layers, suffixes = 1, [""]
    for name in names:
        match = _NAME.fullmatch(str(name))
        if not match:
            raise ValueError(
                f"{op}: weights has the unknown name {name!r}; "
                "names are PyTorch's, such as 'weight_ih_l0' and 'bias_hh_l1_reverse'"
            )
        layers = max(layers, int(match[1]) + 1)
        suffixes = ["", "_reverse"] if match[2] else suffixes
    slots: list[str] = []
    for layer in range(layers):
        for suffix in suffixes:
            own = [f"{member}_l{layer}{suffix}" for member in _MEMBERS]
            for required in own[:2]:
                if required not in names:
                    raise ValueError(f"{op}: {required} is missing")
            slots += own
    return tuple(slots), len(suffixes) == 2


def read_weights(op: str, weights: Mapping[str, Any]) -> Weights:
    if type(weights) is PackedWeights:
        return weights._weights
    slots, bidirectional = slots_of(op, weights)
    arrays = {name: weights.get(name) for name in slots}
    native = core.Weights(
        [export(op, name, array) for name, array in arrays.items()], bidirectional
    )
    return Weights(native, {name: a.shape for name, a in arrays.items() if a is not None})
