"""The ways a command can fail, each with its exit status."""

from collections.abc import Iterable
from difflib import get_close_matches


class MatrixError(Exception):
    """A failure whose message is all that the user needs."""

    status: int


class ProjectError(MatrixError):
    """The project under test is at fault."""

    status = 1


class CannotRunError(MatrixError):
    """Usage, network, disk or toolchain: nothing was learnt about the project."""

    status = 2


class MachineError(CannotRunError):
    """No space, or a signal from outside: whatever ran next would fare no better."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known word is close."""
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
