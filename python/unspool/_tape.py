"""What a forward pass leaves for its backward pass."""

from typing import Any

from unspool._native import core


class Tape:
    """Pass one to a forward function, and then to the backward function of the same name.

    It refers to the inputs and the output, which must not change in between. The backward pass
    uses it up and frees its memory; after that it can record another call.
    """

    __slots__ = ("_op", "_record")

    def __init__(self) -> None:
        self._op: str | None = None
        self._record: Any = None


def blank(op: str, tape: object) -> core.Tape | None:
    if tape is not None and not isinstance(tape, Tape):
        raise TypeError(f"{op}: tape must be an unspool.Tape, not {tape!r}")
    return None if tape is None else core.Tape()


def write(tape: Tape, op: str | None, record: object) -> None:
    tape._op, tape._record = op, record


def read(tape: object, op: str) -> Any:
    if not isinstance(tape, Tape):
        raise TypeError(f"{op}_backward: tape must be an unspool.Tape, not a {type(tape).__name__}")
    if tape._op is None:
        raise ValueError(
            f"{op}_backward: the tape is empty; give it to {op}() before each backward pass"
        )
    if tape._op != op:
        raise ValueError(f"{op}_backward: the tape was recorded by {tape._op}()")
    return tape._record


def clear(tape: Tape) -> None:
    write(tape, None, None)
