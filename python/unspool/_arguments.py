"""Plain arguments, made ready for the compiled module, which checks their values."""

import numbers
import operator
import re
import secrets
from collections.abc import Iterable
from typing import Any, SupportsIndex

from unspool._frameworks import Framework, export

Lengths = Iterable[SupportsIndex]
# The engine, tf32, deterministic and tune.
Options = tuple[str, bool, bool, bool | None]

_LARGEST = 2**63 - 1
_READ_ON_GPU = re.compile(r"\b(int\d+|uint(8|32|64))$")


def integer(op: str, name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} takes integers, not {value!r}") from None
    if abs(number) > _LARGEST:
        raise ValueError(f"{op}: {name} has {number}, which overflows 64 bits")
    return number


def real(op: str, name: str, value: object) -> float:
    if not isinstance(value, float | numbers.Real):
        raise TypeError(f"{op}: {name} must be a number, not {value!r}")
    return float(value)


def lengths_of(
    op: str, name: str, lengths: Any, framework: Framework, like: Any
) -> tuple[list[int] | None, object]:
    """Either a list, or an exported array that stays on the GPU of `like`."""
    if lengths is None:
        return None, None
    if framework.shares_gpu(lengths, like) and _READ_ON_GPU.search(str(lengths.dtype)):
        return None, export(op, name, lengths)
    values = lengths.tolist() if hasattr(lengths, "tolist") else lengths
    if not isinstance(values, Iterable):
        raise TypeError(f"{op}: {name} must have one integer a sequence, not be {lengths!r}")
    return [integer(op, name, value) for value in values], None


def dropout_of(op: str, dropout: float, seed: object) -> tuple[float, int, object]:
    """The probability, and the seed either as a number or as an exported array."""
    probability = real(op, "dropout", dropout)
    if seed is None:
        return probability, secrets.randbits(64) if probability else 0, None
    if isinstance(seed, numbers.Integral):
        return probability, int(seed) % 2**64, None
    if not hasattr(seed, "__dlpack__"):
        raise TypeError(f"{op}: seed must be an integer, not {seed!r}")
    return probability, 0, export(op, "seed", seed)


def options_of(
    op: str, engine: object, tf32: bool, deterministic: bool, tune: bool | None
) -> Options:
    if engine is not None and not isinstance(engine, str):
        raise TypeError(f"{op}: engine must be a name such as 'cudnn', not {engine!r}")
    return engine or "", bool(tf32), bool(deterministic), None if tune is None else bool(tune)


def pair(op: str, name: str, parts: str, value: object) -> tuple[Any, Any]:
    if value is None:
        return None, None
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{op}: {name} must be the pair ({parts}), not a {type(value).__name__}")
    return value[0], value[1]
