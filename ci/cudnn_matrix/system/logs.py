"""Finds the lines of a log that explain a failure, and keeps them when the log is cut."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from cudnn_matrix.system.files import LOG_TAIL, tail

MAX_OUTPUT = 64 * 2**20

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# These say only where something went wrong, and the next line says what.
_HEADING = re.compile(
    r"^CMake Error\b"
    r"|\*\*\*(Failed|Exception|Timeout|Not Run)"  # CTest
    r"|:\d+: Failure$"  # GoogleTest
    r"|^terminate called"
)
_ERROR = re.compile(
    r"\berror( #\d+(-D)?)?: |\b(nvcc|ptxas|nvlink) (fatal|error)\b"  # compilers, our checks
    r"|undefined (reference to|symbol)|cannot find -l|cannot open shared object"
    r"|^E {3}\S|^(FAILED|ERROR) \S+\.py\b|\bERROR: "  # pytest, pip, Conan and Meson
    r"|: \*\*\* .*Stop\.$|^make\S*: \S+: No such file|: (command )?not found$"  # Make, the shell
    r"|^[\w.]*(Error|Exception): |^Fatal Python error|Assertion .* failed"
)
# GCC quotes the source under a warning too.
_SOURCE = re.compile(r"\d+ \| ")
_MAX_LINE = 1000
_RESCUED_LINES = 20
_LAST_LINES = 3
_QUOTED_LINES, _QUOTED_WIDTH = 3, 240


def lines_of(log: str) -> list[str]:
    return _COLOUR_CODE.sub("", log).strip("\n").splitlines()


def errors_in(lines: Sequence[str]) -> Iterator[int]:
    """The indices of the error messages."""
    follows_heading, margin = False, ""
    for index, printed in enumerate(lines):
        # pip indents what a back end prints.
        if not (line := printed[:_MAX_LINE].strip()):
            continue
        # CMake's message goes on for as long as it is indented.
        if line.startswith("CMake Error"):
            margin = printed.partition("CMake")[0] + " "
        elif not printed.startswith(margin):
            margin = ""
        is_heading = bool(_HEADING.search(line))
        is_error = _ERROR.search(line) and not _SOURCE.match(line)
        if is_heading or follows_heading or margin or is_error:
            yield index
        follows_heading = is_heading


def explaining(lines: Sequence[str]) -> list[int]:
    """A log that has no error message is explained by its last lines."""
    written = (index for index, line in enumerate(lines) if line.strip())
    return list(errors_in(lines)) or list(written)[-_LAST_LINES:]


def abridged(log: str | Path) -> str:
    """The end of a long log, after the first errors of the part that is left out."""
    text = log if isinstance(log, str) else tail(log, MAX_OUTPUT)
    if len(text) <= LOG_TAIL:
        return text
    # The line in which the cut falls belongs to both parts.
    earlier = lines_of(text[: _MAX_LINE - LOG_TAIL])
    rescued = (earlier[index][:_MAX_LINE] for index in islice(errors_in(earlier), _RESCUED_LINES))
    return "\n".join([*rescued, "[...]", text[-LOG_TAIL:]])


def first_errors(log: str) -> tuple[str, ...]:
    """A few lines to quote, in a form that is the same on every lane with the same fault."""
    lines = lines_of(log)
    found = dict.fromkeys(_quoted(lines[index][:_MAX_LINE].strip()) for index in explaining(lines))
    return tuple(found)[:_QUOTED_LINES]


def _quoted(line: str) -> str:
    # Compilers name a source file by the way to it from the build folder.
    line = re.sub(r"^(\.\./)+", "", line)
    line = re.sub(r"^\d+/\d+ Test +#\d+: (.+) \.*\*\*\*(.*\S) +[\d.]+ sec$", r"\1: \2", line)
    return line[:_QUOTED_WIDTH] + "..." * (len(line) > _QUOTED_WIDTH)
