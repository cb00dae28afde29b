"""Header hygiene: runs the rules over a project."""

from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.checks.findings import Finding
from cudnn_matrix.checks.forbidden import RULE, forbidden_includes
from cudnn_matrix.checks.includes import Tree
from cudnn_matrix.checks.standalone import standalone_findings
from cudnn_matrix.config import CONFIG, Project
from cudnn_matrix.errors import CannotRunError, ProjectError
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.stamp import Stamp

# Fragments such as .inl are included in a context, and need not stand alone.
_STANDALONE_SUFFIXES = (".h", ".hh", ".hpp", ".hxx")


@dataclass(frozen=True)
class Hygiene:
    headers: int
    public_headers: int
    findings: list[Finding]


def check_hygiene(project: Project, stamp_file: Path | None = None) -> Hygiene:
    """With `stamp_file`, public headers that have passed as they are now are not compiled again."""
    root, rules = project.root, project.matrix.hygiene
    include_dirs = [root / each for each in rules.public]
    for folder in include_dirs:
        if not folder.is_dir():
            raise CannotRunError(f"{CONFIG} has {folder} in hygiene.public, but it is no folder")
    tree = Tree(root, include_dirs)
    findings = list(forbidden_includes(root, tree, rules.forbidden))

    public = [
        header
        for header in tree.headers
        if header.suffix in _STANDALONE_SUFFIXES and any(map(header.is_relative_to, include_dirs))
    ]
    stamp = None
    if stamp_file:
        contents = [(header, header.read_bytes()) for header in tree.headers]
        stamp = Stamp(stamp_file, rules, host_compiler(), contents)
    if not (stamp and stamp.is_current()):
        known = {(each.path, each.message) for each in findings if each.rule == RULE}
        compiled = standalone_findings(root, public, include_dirs, rules.forbidden)
        findings += [each for each in compiled if (each.path, each.message) not in known]
        if stamp and not compiled:
            stamp.write()
    return Hygiene(len(tree.headers), len(public), sorted(findings))


def require_clean(result: Hygiene) -> None:
    if result.findings:
        raise ProjectError("header hygiene failed")
