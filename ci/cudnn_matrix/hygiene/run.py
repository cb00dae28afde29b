"""Hygiene: runs the rules over a project's tree, or over what it has built."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cudnn_matrix.analysis.binaries import (
    Binary,
    binaries_among,
    binaries_in,
    is_elf,
    wheel_members,
)
from cudnn_matrix.analysis.findings import Finding, as_text, errors, shown, tally
from cudnn_matrix.analysis.includes import Tree, read_text
from cudnn_matrix.hygiene import dependencies, forbidden, standalone
from cudnn_matrix.hygiene.approvals import unapproved
from cudnn_matrix.hygiene.baseline import BASELINE, beyond_baseline
from cudnn_matrix.hygiene.casts import const_casts
from cudnn_matrix.hygiene.flags import USUAL_PLACES, Flags, public_flags, read_database
from cudnn_matrix.hygiene.leaked_macros import leaked_macros
from cudnn_matrix.hygiene.macro_collisions import macro_collisions
from cudnn_matrix.hygiene.since import added, lay_out_past
from cudnn_matrix.project.config import CONFIG, HygieneTable, Project
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.system.errors import CannotRunError, ProjectError
from cudnn_matrix.system.files import all_files
from cudnn_matrix.system.stamp import Stamp

# Fragments such as .inl are included in a context, and need not stand alone.
_STANDALONE_SUFFIXES = (".h", ".hh", ".hpp", ".hxx")
_TEXT_RULES = (forbidden.RULE, "leaked-macro", "macro-collision", "const-cast")


@dataclass(frozen=True)
class Hygiene:
    findings: list[Finding]
    headers: int = 0
    public_headers: int = 0
    unresolved_includes: int = 0
    libraries: int = 0
    exports_checked: bool = False
    in_baseline: int = 0

    def summary(self) -> str:
        facts = []
        if self.headers or not self.libraries:
            facts += [
                f"{self.headers} headers read",
                f"{self.public_headers} public ones compiled alone",
                f"{self.unresolved_includes} includes unresolved",
            ]
        if self.libraries:
            unchecked = "" if self.exports_checked else " (not their exports: no namespace is set)"
            facts.append(f"{self.libraries} libraries read{unchecked}")
        if self.in_baseline:
            facts.append(f"{self.in_baseline} known from {BASELINE}")
        return f"Hygiene: {', '.join(facts)}, {tally(self.findings)}"

    def __str__(self) -> str:
        return as_text(self.findings, self.summary())


def check_hygiene(
    project: Project,
    stamp_file: Path | None = None,
    *,
    database: Path | None = None,
    since: str | None = None,
) -> Hygiene:
    """With `stamp_file`, public headers that have passed as they are now are not compiled again."""
    root, rules = project.root, project.matrix.hygiene
    public = [root / each for each in rules.public]
    for folder in public:
        if not folder.is_dir():
            raise CannotRunError(f"{CONFIG} has {folder} in hygiene.public, but it is no folder")
    database = database or next(filter(Path.is_file, (root / p for p in USUAL_PLACES)), None)
    built = read_database(database) if database else []
    flags = public_flags(root, [folder.resolve() for folder in public], built)

    with tempfile.TemporaryDirectory() as scratch:
        past = None if since is None else lay_out_past(root, since, Path(scratch).resolve())
        result = _check_tree(root, rules, flags, stamp_file)
        rules_run = [*_TEXT_RULES, *([standalone.RULE] if flags else [])]
        findings = sorted(unapproved(project, result.findings, rules_run))
        if past:
            then = _check_tree(past.root, rules, _moved(flags, root, past.root), None)
            findings = list(added(findings, then.findings, past))
    new = beyond_baseline(root, findings)
    return replace(result, findings=new, in_baseline=len(findings) - len(new))


def check_built(project: Project, built: Path) -> Hygiene:
    """The rule `leaked-dependency`, on a wheel, a shared library or CMake's build folder."""
    rules = project.matrix.hygiene
    # FetchContent builds other people's libraries in _deps.
    own = (each for each in all_files(built) if "_deps" not in each.relative_to(built).parts)
    binaries = binaries_among(own, built) if built.is_dir() else binaries_in(built)
    result = _check_binaries(binaries, rules)
    findings = result.findings
    if not (built.is_dir() or is_elf(built)):
        for name, file in wheel_members(built, dependencies.CMAKE_PACKAGE):
            findings += dependencies.package_leaks(name, read_text(file) if file else "", rules)
    return replace(result, findings=sorted(unapproved(project, findings, [dependencies.RULE])))


def require_clean(result: Hygiene) -> None:
    if errors(result.findings):
        raise ProjectError("header hygiene failed" if result.headers else "hygiene failed")


def _check_binaries(binaries: Iterable[Binary | Finding], rules: HygieneTable) -> Hygiene:
    findings, count = [], 0
    for each in binaries:
        if isinstance(each, Finding):
            findings.append(each)
        else:
            count += 1
            findings += dependencies.binary_leaks(each, rules)
    return Hygiene(findings, libraries=count, exports_checked=bool(rules.namespaces))


def _check_tree(
    root: Path, rules: HygieneTable, flags: dict[Path, Flags], stamp_file: Path | None
) -> Hygiene:
    folders = {path: None for each in flags.values() for _, path in each.folders}
    tree = Tree(root, [path for path in folders if path.is_relative_to(root)])
    built = _check_binaries(binaries_among(tree.files, root), rules)
    findings = [
        *forbidden.forbidden_includes(tree, rules.forbidden),
        *leaked_macros(tree, rules.forbidden),
        *macro_collisions(tree, flags, rules.forbidden),
        *const_casts(tree, rules.forbidden),
        *built.findings,
    ]
    for path in tree.files:
        name = shown(path, root)
        if dependencies.CMAKE_PACKAGE.fullmatch(name):
            findings += dependencies.package_leaks(name, tree.read(path), rules)

    public = {
        header.path: flags[folder]
        for header in tree.headers
        for folder in flags
        if header.path.suffix in _STANDALONE_SUFFIXES
        and header.path.is_relative_to(folder)
        and header.code
    }
    known = {(each.path, each.message) for each in findings}
    compiled = _compile(tree, public, rules.forbidden, stamp_file)
    findings += [each for each in compiled if (each.path, each.message) not in known]
    return replace(
        built,
        findings=findings + tree.skipped,
        headers=len(tree.headers),
        public_headers=len(public),
        unresolved_includes=tree.unresolved,
    )


def _compile(
    tree: Tree, public: dict[Path, Flags], libraries: tuple[str, ...], stamp_file: Path | None
) -> Sequence[Finding]:
    stamp = None
    if stamp_file:
        contents = [(each.path, each.path.read_bytes()) for each in tree.headers]
        stamp = Stamp(stamp_file, public, libraries, host_compiler(), contents)
        if stamp.is_current():
            return []
    findings = standalone.standalone_findings(tree, public, libraries)
    if stamp and not findings:
        stamp.write()
    return findings


def _moved(flags: dict[Path, Flags], root: Path, copy: Path) -> dict[Path, Flags]:
    """The flags for a copy of the tree, which has no build folders."""

    def move(path: Path) -> Path:
        moved = copy / shown(path, root) if path != root else copy
        return moved if moved.is_dir() else path

    return {
        move(folder): replace(each, folders=tuple((f, move(p)) for f, p in each.folders))
        for folder, each in flags.items()
    }
