"""A result for the terminal, and as a Markdown summary."""

import re
from collections.abc import Sequence

from cudnn_matrix.release.causes import causes, replay
from cudnn_matrix.release.results import Results
from cudnn_matrix.release.verdict import headline
from cudnn_matrix.report.render import columns
from cudnn_matrix.report.tables import Table, tables

_MAX_CAUSES = 10


def terminal(results: Results) -> str:
    parts = []
    for table in tables(results):
        rows = [["", *map(_line, row)] for row in _rows(table)]
        parts.append(f"{_line(table.title)}\n{columns(rows)}")
    if lines := _causes(results):
        parts.append("\n  ".join(["Causes", *lines]))
    return "\n\n".join([*parts, "\n".join(map(_line, [*results.notes, headline(results)]))])


def markdown(results: Results) -> str:
    parts = [f"# {_escaped(headline(results))}", *map(_escaped, results.notes)]
    if lines := _causes(results):
        parts += ["## Causes", "    " + "\n".join(lines).replace("\n", "\n    ")]
    for table in tables(results):
        cells = [list(map(_escaped, row)) for row in _rows(table)]
        cells.insert(1, ["---"] * len(table.header))
        rows = "\n".join(f"| {' | '.join(row)} |" for row in cells)
        parts += [f"## {_escaped(table.title)}", rows, _escaped(table.caption)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _causes(results: Results) -> list[str]:
    found, lines = causes(results), []
    for cause in found[:_MAX_CAUSES]:
        lines += [_line(cause), *(f"  {_line(each)}" for each in cause.errors)]
        command = replay(results, cause.checks[0])
        if command and (line := _plain(f"  To replay: {command}")) not in lines:
            lines.append(line)
    if rest := found[_MAX_CAUSES:]:
        lines.append(f"and {len(rest)} more, which the report gives")
    return lines


def _rows(table: Table) -> list[Sequence[object]]:
    return [table.header, *table.rows]


def _line(text: object) -> str:
    return re.sub(r"[\t\n]+", " ", _plain(str(text)))


def _plain(text: str) -> str:
    """Without the characters that would steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]+", " ", text)


def _escaped(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", _line(text))
