"""What the checks report."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

# Each rule, with what it finds.
RULES = {
    "forbidden-include": "A header reaches a forbidden library.",
    "leaked-macro": "A header uses a forbidden library's macro that it does not get defined.",
    "macro-collision": "A public header defines a macro that a forbidden library defines too.",
    "self-contained": "A public header does not compile alone.",
    "const-cast": "A const_cast has no approval.",
    "leaked-dependency": "A built library links a forbidden one, or exports foreign symbols.",
    "stale-approval": "An approval matches no finding.",
    "missing-symbol": "The code needs something that this release of cuDNN lacks.",
    "deprecated-symbol": "The code uses something that this release of cuDNN deprecates.",
    "version-encoding": "The code reads cuDNN's version in a way that no longer holds.",
    "missing-header": "The code names a header that this release of cuDNN lacks.",
    "missing-library": "The code names a library that this release of cuDNN lacks.",
    "version-check": "The project's own test of the version stops the build on this release.",
    "version-pin": "A file asks for another release of cuDNN.",
    "unhandled-enumerator": "A switch has no case for what this release adds to an enum.",
    "skipped": "Something was not checked.",
    "broken-install": "An install of cuDNN is incomplete, or mixes releases.",
    "header-mismatch": "The headers of an install are of another release than its library.",
    "shadowed": "Another cuDNN wins over the one that a program was built on.",
    "mixed-libraries": "One process would hold parts of two releases of cuDNN.",
    "cannot-load": "A program does not get a working cuDNN.",
    "out-of-reach": "A suitable cuDNN is installed where a package does not look.",
    "wrong-release": "A package needs another release of cuDNN than the one that it gets.",
    "overwritten": "Two packages own the same libraries, and one overwrote the other's.",
    "unsuited-gpu": "The GPU or its driver cannot run this cuDNN.",
    "known-fault": "This release of cuDNN has a known fault.",
}


@dataclass(frozen=True, order=True)
class Finding:
    path: str
    line: int
    rule: str
    message: str
    # The files from `path` to the one at fault, each included by the one before.
    chain: tuple[str, ...] = ()
    # A note fails nothing.
    level: str = "error"
    symbol: str = ""
    cudnn: str = ""
    remedy: str = ""
    # The line's text, where the message alone does not tell one finding from the next.
    code: str = ""


def errors(findings: Iterable[Finding]) -> int:
    return sum(each.level == "error" for each in findings)


def as_text(findings: Sequence[Finding], summary: str) -> str:
    lines = []
    for each in findings:
        place = f"{each.path}:{each.line}" if each.line else each.path
        lines.append(f"{place}: {each.level}: {each.message} [{each.rule}]")
        chain = " -> ".join(each.chain) if each.chain[1:] else ""
        remedy = each.remedy and f"remedy: {each.remedy}"
        lines += [f"    {detail}" for detail in (chain, each.code, remedy) if detail]
    return "\n".join([*lines, summary])


def tally(findings: Sequence[Finding]) -> str:
    return f"findings: {errors(findings)}, notes: {len(findings) - errors(findings)}"


def skipped(path: str, reason: str, line: int = 1) -> Finding:
    return Finding(path, line, "skipped", f"skipped: {reason}", level="note")


def shown(path: Path, root: Path) -> str:
    """A path as findings give it: relative to the tree, if it lies within."""
    return os.path.normpath(path).removeprefix(os.path.join(root, ""))


def library_of(header: str, libraries: tuple[str, ...]) -> str | None:
    """Which of `libraries` a header belongs to: glog/logging.h and glog.h are glog's."""
    text = f"/{os.path.splitext(header)[0]}/"
    return next((name for name in libraries if f"/{os.path.splitext(name)[0]}/" in text), None)
