"""Tells apart the commands of a line such as `invoke sdk.lock sdk.fetch --cudnn 9`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import click

from cudnn_matrix.commands.parsing import Positional
from cudnn_matrix.commands.program import program


@dataclass
class Link:
    """One command of the line."""

    command: click.Command
    positionals: list[str] = field(default_factory=list)
    unknown_flags: list[str] = field(default_factory=list)
    # A flag that was given no value.
    lacks_value: str = ""
    # How many more bare words it can take.
    room: int = 0


def flags_of(parameter: click.Parameter) -> Sequence[str]:
    return parameter.flags if isinstance(parameter, Positional) else parameter.opts


def split_chain(arguments: Sequence[str]) -> list[Link]:
    links: list[Link] = []
    words = takewhile(lambda word: word != "--", arguments)
    for word in words:
        if links and word.startswith("-"):
            link = links[-1]
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            parameter = next((p for p in link.command.params if flag in flags_of(p)), None)
            link.room -= isinstance(parameter, Positional)
            if parameter is None:
                link.unknown_flags.append(word)
            elif word == flag and not getattr(parameter, "is_flag", False):
                link.lacks_value = flag if next(words, "--").startswith("--") else link.lacks_value
        elif links and links[-1].room > 0:
            links[-1].positionals.append(word)
            links[-1].room -= 1
        elif command := program.commands.get(word):
            counts = (each.nargs for each in command.params if isinstance(each, Positional))
            links.append(Link(command, room=sum(n if n > 0 else len(arguments) for n in counts)))
    return links
