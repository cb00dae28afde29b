"""Says why a build failed: its first real errors, and what `scan` knows of the names in them."""

import re
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.system.errors import ProjectError
from cudnn_matrix.system.logs import errors_in, lines_of

MAX_ERRORS = 8
_LAST_LINES = 15
_MAX_WIDTH = 300
_FUNCTION = r"cudnn\w+(?<!_t)\b"


class BuildError(ProjectError):
    """Its first line is the cause in brief, and the rest stands in for the log."""


def build_error(output: str, tree: Path, cudnn: Cudnn | None, causes: Sequence[str]) -> BuildError:
    # Files are named from the project's root, and not by the way to its copy.
    way = rf"{re.escape(str(tree))}/|(\.\./)+{re.escape(tree.name)}/"
    lines = lines_of(re.sub(way, "", output))
    errors = list(dict.fromkeys(lines[each].strip()[:_MAX_WIDTH] for each in errors_in(lines)))
    known = _known("\n".join(errors), tree, cudnn) if cudnn else {}
    brief = "the build failed"
    if causes:
        brief += ", where another toolkit's headers met the lane's"
    elif functions := [name for name in known if re.match(_FUNCTION, name)] or list(known):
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


def advice_in(log: str) -> list[str]:
    """What a BuildError says of the first functions that are gone, alike on every lane."""
    found = re.findall(rf"\b({_FUNCTION}) is not in cuDNN \S+; (.+)", log)
    return [f"{name}: {advice}" for name, advice in found[:3]]


def _section(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join([title, *lines])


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
