"""Says where a TOML file departs from its model, and what may have been meant."""

import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from cudnn_matrix.system.errors import did_you_mean

# The keys and array indices that lead to a value.
Place = tuple[str | int, ...]


def explain(path: Path, data: dict[str, Any], model: type[msgspec.Struct]) -> str:
    """A line for each error in `data`, which was read from `path`."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    found = [(_line(lines, at), what) for at, what in _errors(data, model, (), model)]
    return "\n".join(f"{path}:{line}: {what}" for line, what in sorted(found))


def _errors(value: Any, kind: Any, place: Place, model: Any) -> Iterator[tuple[Place, str]]:
    """The innermost ones. msgspec gives only the first, and not the names in its path."""
    try:
        msgspec.convert(value, kind)
        return
    except msgspec.ValidationError as error:
        whole = place, f"{_dotted(place)}: {str(error).partition(' - at `')[0]}"
    inner: list[tuple[Place, str]] = []
    if (fields := _fields(kind)) and isinstance(value, dict):
        for key, each in value.items():
            if key in fields:
                inner += _errors(each, fields[key], (*place, key), model)
            else:
                inner.append(((*place, key), _unknown(key, place, kind, model)))
    elif get_origin(kind) is dict and isinstance(value, dict):
        for key, each in value.items():
            for part, expected in zip((key, each), get_args(kind), strict=True):
                inner += _errors(part, expected, (*place, key), model)
    elif get_origin(kind) is tuple and isinstance(value, list):
        for index, each in enumerate(value):
            inner += _errors(each, get_args(kind)[0], (*place, index), model)
    yield from inner or [whole]


def _fields(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return {each.encode_name: each.type for each in msgspec.structs.fields(kind)}
    return {}


def _unknown(key: str, place: Place, kind: Any, model: Any) -> str:
    known = _fields(kind)
    homes = [f"in [{name}]" for name, table in _fields(model).items() if key in _fields(table)]
    homes += ["before the first table"] if key in _fields(model) else []
    hint = f" It belongs {' or '.join(homes)}." if homes else ""
    hint = did_you_mean(key.lower(), known) + hint or f" The keys are {', '.join(known)}."
    return f"{f'[{_dotted(place)}]' if place else 'the file'} has no key '{key}'.{hint}"


def _dotted(place: Place) -> str:
    return ".".join(each for each in place if isinstance(each, str))


def _line(lines: list[str], place: Place) -> int:
    """tomllib keeps no positions, so this asks how much of the file it must read to get there."""

    def reaches(start: int) -> bool:
        # A value may go on over several lines.
        for end in range(start, len(lines)):
            with suppress(tomllib.TOMLDecodeError):
                return _holds(tomllib.loads("\n".join(lines[: end + 1]) + "\n"), place)
        return True

    return bisect_left(range(len(lines)), True, key=reaches) + 1


def _holds(data: Any, place: Place) -> bool:
    try:
        for step in place:
            data = data[step]
    except LookupError:
        return False
    return True
