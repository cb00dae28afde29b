"""Finds the lines of a log that explain a failure."""

import re

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# These say only where something went wrong, and the next line says what.
_HEADING = re.compile(
    r"^CMake Error\b"
    r"|\*\*\*(Failed|Exception|Timeout|Not Run)"  # CTest
    r"|:\d+: Failure$"  # GoogleTest
    r"|^terminate called"
)
_ERROR = re.compile(
    r"\berror( #\d+(-D)?)?: |\b(nvcc|ptxas) (fatal|error)\b"  # compilers, and our own checks
    r"|undefined (reference to|symbol)|cannot find -l|cannot open shared object"
    r"|^E {3}\S|^(FAILED|ERROR) \S+\.py\b|^ERROR: "  # pytest, pip and Conan
    r"|^[\w.]*(Error|Exception): |^Fatal Python error|Assertion .* failed"
)
_MAX_LINE = 1000
_LAST_LINES = 3
_QUOTED_LINES, _QUOTED_WIDTH = 3, 240


def lines_of(log: str) -> list[str]:
    return _COLOUR_CODE.sub("", log).strip("\n").splitlines()


def explaining(lines: list[str]) -> list[int]:
    """The indices of the error messages. A log that has none is explained by its last lines."""
    written = [index for index, line in enumerate(lines) if line.strip()]
    found, follows_heading = [], False
    for index in written:
        line = lines[index][:_MAX_LINE]
        is_heading = bool(_HEADING.search(line))
        if is_heading or follows_heading or _ERROR.search(line):
            found.append(index)
        follows_heading = is_heading
    return found or written[-_LAST_LINES:]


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
