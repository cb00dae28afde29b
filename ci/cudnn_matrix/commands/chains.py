"""Tells apart the commands of a line such as `invoke sdk.lock sdk.fetch --cudnn 9`."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import click

from cudnn_matrix.commands.parsing import Positional
from cudnn_matrix.commands.program import program


@dataclass
class Link:
    """One command of the line."""

    command: click.Command
    bare_words: list[str] = field(default_factory=list)
    unknown_flags: list[str] = field(default_factory=list)
    # A flag that was given no value.
    lacks_value: str = ""
    # How many more bare words it can take.
    room: int = 0


def flags_of(parameter: click.Parameter) -> Sequence[str]:
    return parameter.flags if isinstance(parameter, Positional) else parameter.opts


def split_chain(arguments: Sequence[str], others: Container[str] = ()) -> list[Link]:
    """`others` are the names of tasks that are no commands of ours."""
    links: list[Link] = []
    link = None
    words = takewhile(lambda word: word != "--", arguments)
    for word in words:
        if link and word.startswith("-"):
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            parameter = next((p for p in link.command.params if flag in flags_of(p)), None)
            link.room -= isinstance(parameter, Positional)
            if parameter is None:
                link.unknown_flags.append(word)
            elif getattr(parameter, "is_flag", False):
                link.bare_words += word.split("=", 1)[1:]
            elif word == flag and next(words, "--").startswith("--"):
                link.lacks_value = flag
        elif link and link.room > 0:
            link.bare_words.append(word)
            link.room -= 1
        elif command := _named(word):
            counts = (each.nargs for each in command.params if isinstance(each, Positional))
            link = Link(command, room=sum(n if n > 0 else len(arguments) for n in counts))
            links.append(link)
        elif word in others:
            link = None
        elif link:
            link.bare_words.append(word)
    return links


def _named(word: str) -> click.Command | None:
    """A tasks.py may have put the tasks in a namespace."""
    commands = program.commands
    return next((commands[name] for name in commands if f".{word}".endswith(f".{name}")), None)
