"""What a change adds: the findings that the tree did not have when it left a git revision."""

import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import MAX_DEPTH, source_files
from cudnn_matrix.system.process import attempt, run

_GIT = ("git", "-c", "core.fsmonitor=false")


@dataclass(frozen=True)
class Past:
    root: Path
    # From a file's present name to its name then.
    renamed: Mapping[str, str]


def lay_out_past(root: Path, ref: str, folder: Path) -> Past:
    """Makes `folder` the tree as it was. What git ignores, or finds unchanged, is linked."""
    fork = attempt([*_GIT, "merge-base", "--end-of-options", ref, "HEAD"], cwd=root)
    if fork.returncode:
        cause = fork.stderr.strip() or "it shares no history with HEAD"
        raise CannotRunError(f"--since {ref} names no earlier revision of {root}: {cause}")
    commit = fork.stdout.strip()
    new = set(run([*_GIT, "ls-files", "-z", "-o", "--exclude-standard"], cwd=root).split("\0"))
    renamed = {}
    for mode, blob, old, present in _changes(root, commit):
        new.add(present)
        renamed[present] = old
        if mode.startswith(("100", "120")) and old.count("/") <= MAX_DEPTH:
            content = subprocess.check_output([*_GIT, "cat-file", "blob", blob], cwd=root)
            (folder / old).parent.mkdir(parents=True, exist_ok=True)
            if mode.startswith("100"):
                (folder / old).write_bytes(content)
            else:
                (folder / old).symlink_to(content.decode(errors="surrogateescape"))
    for path in source_files(root):
        name = path.relative_to(root)
        if str(name) not in new and not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(path)
    return Past(folder, renamed)


def _changes(root: Path, commit: str) -> Iterator[tuple[str, str, str, str]]:
    """Each changed file's former mode, blob and name, and its present name."""
    diff = ["diff", "--raw", "-z", "--no-abbrev", "--find-renames", "--relative", commit, "--"]
    fields = iter(run([*_GIT, *diff], cwd=root).split("\0")[:-1])
    for record in fields:
        mode, _, blob, _, status = record.removeprefix(":").split()
        old = next(fields)
        yield mode, blob, old, next(fields) if status.startswith("R") else old


def identity(path: str, finding: Finding) -> tuple[str, str, str]:
    """Lines move, so a finding is known by its file, rule and text."""
    # A compiler's message holds line numbers.
    text = "" if finding.rule == "self-contained" else finding.code or finding.message
    return path, finding.rule, text


def added(now: Iterable[Finding], then: Iterable[Finding], past: Past) -> Iterator[Finding]:
    old = Counter(identity(each.path, each) for each in then)
    for finding in now:
        key = identity(past.renamed.get(finding.path, finding.path), finding)
        old[key] -= 1
        if old[key] < 0:
            yield finding
