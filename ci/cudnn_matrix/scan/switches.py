"""The note `unhandled-enumerator`: a switch that listed all of an enum, until cuDNN added to it."""

import re
from collections.abc import Iterator

from cudnn_matrix.analysis.source import Source
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.history import history
from cudnn_matrix.scan.problem import Problem
from cudnn_matrix.sdk.model import Version, dotted

_PIECE = re.compile(r"\bswitch\b|\bdefault\s*:|[{}]|\bCUDNN_\w+")


def unhandled_enumerators(source: Source, guards: Guards, api: Api) -> Iterator[Problem]:
    def since(name: str) -> Version:
        return history()[name][0][0] if name in history() else api.version

    for line, cases, named in _switches(source, guards):
        if not (cases and cases <= api.enums.keys()):
            continue
        enum = api.enums[min(cases)]
        handled = {enum[name] for name in named if name in enum}
        left = [name for name, value in enum.items() if value not in handled]
        # If it leaves out older ones too, the compiler has always warned of it.
        if left and min(map(since, left)) > max(map(since, cases)):
            others = f" and {len(left) - 1} more" if left[1:] else ""
            message = (
                f"this switch has no default, and no case for {left[0]}{others} of cuDNN "
                f"{dotted(api.version)}; that is an error under -Werror=switch"
            )
            yield Problem(line, "unhandled-enumerator", message, left[0], sure=False)


def _switches(source: Source, guards: Guards) -> Iterator[tuple[int, set[str], set[str]]]:
    """Each with no default: its line, its cases, and all of cuDNN's names within it."""
    if "case CUDNN_" not in source.code:
        return
    depth = 0
    opened: list[tuple[int, int, set[str], set[str]]] = []
    for line in guards.live_lines(source):
        for number, piece in line.matches(_PIECE):
            depth += (piece[0] == "{") - (piece[0] == "}")
            if piece[0] == "switch":
                opened.append((depth, number, set(), set()))
            elif opened and piece[0] == "}" and depth <= opened[-1][0]:
                _, start, cases, named = opened.pop()
                if "default" not in named:
                    yield start, cases, named
            elif opened:
                opened[-1][3].add(piece[0].rstrip(": \t"))
                if line.text.endswith("case ", 0, piece.start()):
                    opened[-1][2].add(piece[0])
