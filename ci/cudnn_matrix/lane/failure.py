"""Says why a build failed: its first real errors, and what `scan` knows of the names in them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.system.errors import ProjectError

MAX_ERRORS = 8
_LAST_LINES = 15
_MAX_WIDTH = 300
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_ERROR = re.compile(
    r"^\S.*?(:\d+(:\d+)?|\(\d+\)): (fatal |catastrophic )?error\b"  # the compilers
    r"|undefined reference to|\bld(\.\w+)?: (cannot find|error)"
    r"|^(nvcc|ptxas|nvlink) (fatal|error)|^(cc1\w*|gcc|g\+\+|cc|c\+\+|clang\S*): (fatal )?error"
    r"|^CMake Error|\bERROR: |^ninja: error|: (command )?not found$|^\w+Error: "
    r"|^make\S*: (\*\*\* (No |.*Stop\.$)|\S+: No such file)|^\S+:\d+: \*\*\* "
)


class BuildError(ProjectError):
    """Its first line is the cause in brief, and the rest stands in for the log."""


def build_error(output: str, tree: Path, cudnn: Cudnn | None, causes: Sequence[str]) -> BuildError:
    # Files are named from the project's root, and not by the way to its copy.
    way = rf"{re.escape(str(tree))}/|(\.\./)+{re.escape(tree.name)}/"
    lines = re.sub(way, "", _COLOUR.sub("", output)).splitlines()
    errors = list(dict.fromkeys(_errors(lines)))
    known = _known("\n".join(errors), tree, cudnn) if cudnn else {}
    brief = "the build failed"
    if causes:
        brief += ", where another toolkit's headers met the lane's"
    elif functions := [name for name in known if re.fullmatch(r"cudnn\w+(?<!_t)", name)] or list(
        known
    ):
        more = f" and {len(functions) - 3} more" if functions[3:] else ""
        brief += f": this cuDNN lacks {', '.join(functions[:3])}{more}"
    parts = [brief, *causes]
    if errors:
        rest = [f"and {len(errors) - MAX_ERRORS} more"] if errors[MAX_ERRORS:] else []
        parts.append(_section("The first errors:", [*errors[:MAX_ERRORS], *rest]))
    else:
        parts.append(_section("Its last words:", lines[-_LAST_LINES:]))
    if known:
        parts.append(_section("What is known of the names in those files:", list(known.values())))
    return BuildError("\n".join(parts))


def _section(title: str, items: Sequence[str]) -> str:
    return "\n".join([title, *(f"  {line}" for item in items for line in item.split("\n"))])


def _errors(lines: Sequence[str]) -> Iterator[str]:
    for index, printed in enumerate(lines):
        # pip indents what a back end prints.
        if (line := printed.strip()).startswith("CMake Error"):
            # Its text follows, indented.
            text = [each for each in lines[index + 1 : index + 6] if each.startswith("  ")]
            yield "\n".join([line, *text])
        elif _ERROR.search(line):
            yield line[:_MAX_WIDTH]


def _known(errors: str, tree: Path, cudnn: Cudnn) -> dict[str, str]:
    """A compiler may stop at its first error, so the files that it names are scanned whole."""
    from cudnn_matrix.scan.api import NAME, read_api
    from cudnn_matrix.scan.history import history
    from cudnn_matrix.scan.run import scan
    from cudnn_matrix.scan.symbols import finding_for

    if "cudnn" not in errors.lower():
        return {}
    api = read_api(cudnn.include_dir)
    named = dict.fromkeys(NAME.findall(errors))
    known: dict[str, str] = {}
    for each in scan(tree, [api]).findings:
        if each.level == "error" and (each.symbol in named or Path(each.path).name in errors):
            known.setdefault(
                each.symbol or each.message, f"{each.path}:{each.line}: {each.message}"
            )
    for name in named:
        if name in history() and name not in api.names:
            known.setdefault(name, finding_for("", 0, name, api).message)
    return known
