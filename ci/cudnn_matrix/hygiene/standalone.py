"""The rule `self-contained`: each public header compiles alone, twice over."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudnn_matrix.analysis.findings import Finding, library_of, shown, skipped
from cudnn_matrix.analysis.includes import CUDA_HEADER, Tree
from cudnn_matrix.hygiene.flags import Flags
from cudnn_matrix.hygiene.forbidden import reaches
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.system.process import attempt

RULE = "self-contained"
MAX_SECONDS = 60
MAX_MEMORY_GIB = 2

_BARE_ENVIRONMENT = {"CPATH": "", "CPLUS_INCLUDE_PATH": "", "LC_ALL": "C"}
_OUT_OF_BOUNDS = re.compile(r"out of memory|memory exhausted|CPU time limit exceeded")


def standalone_findings(
    tree: Tree, headers: Mapping[Path, Flags], libraries: tuple[str, ...]
) -> list[Finding]:
    def check(header: Path) -> list[Finding]:
        flags = headers[header]
        limits = ["prlimit", f"--cpu={MAX_SECONDS}:", f"--as={MAX_MEMORY_GIB << 30}", "--core=0"]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "alone.cc")
            source.write_bytes(b'#include "%b"\n' % bytes(header) * 2)
            command = [*limits, *host_compiler(), *flags.words(), "-fsyntax-only", "-H"]
            done = attempt([*command, "-Wfatal-errors", source], env=_BARE_ENVIRONMENT)
        if done.returncode and _OUT_OF_BOUNDS.search(done.stderr):
            reason = f"compiling it takes more than {MAX_SECONDS} s or {MAX_MEMORY_GIB} GiB"
            return [skipped(shown(header, tree.root), reason)]
        findings = list(_unwanted_includes(tree, header, done.stderr, libraries, flags.from_build))
        return findings + ([_compile_error(tree, header, done.stderr)] if done.returncode else [])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [finding for findings in pool.map(check, headers) for finding in findings]


def _chains(output: str) -> Iterator[list[Path]]:
    """The chain to each file opened, from -H's listing, which has a dot for each level."""
    chain: list[Path] = []
    for dots, name in re.findall(r"^(\.+) (.+)$", output, re.M):
        chain = [*chain[: len(dots) - 1], Path(os.path.normpath(name))]
        yield chain


def _line_including(tree: Tree, chain: Sequence[Path]) -> int:
    includes = tree.sources[chain[0]].includes
    return next((each.line for each in includes if Path(each.name).name == chain[1].name), 1)


def _unwanted_includes(
    tree: Tree, header: Path, output: str, libraries: tuple[str, ...], cuda_allowed: bool
) -> Iterator[Finding]:
    """What only the compiler sees: chains through macros, and through headers outside the tree."""
    root = tree.root
    name, reported = shown(header, root), set()
    for chain in _chains(output):
        last = chain[-1]
        if last.is_relative_to(root):
            continue
        # Distributions put these in /usr/include, which cannot be taken off the path.
        cuda = "CUDA" if CUDA_HEADER.fullmatch(last.name) and not cuda_allowed else None
        culprit = library_of(f"{last.parent.name}/{last.name}", libraries) or cuda
        if culprit and culprit not in reported:
            reported.add(culprit)
            line, names = _line_including(tree, chain), tuple(shown(each, root) for each in chain)
            if culprit in libraries:
                yield reaches(name, line, culprit, names)
            else:
                yield Finding(name, line, RULE, "is public, but needs CUDA or cuDNN", names)


def _compile_error(tree: Tree, header: Path, output: str) -> Finding:
    root = tree.root
    name = shown(header, root)
    error = re.search(r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.+)$", output, re.M)
    if not error:
        return Finding(name, 1, RULE, f"does not compile alone: {output.strip()}", (name,))
    place = Path(os.path.normpath(error[1]))
    chain = next((each for each in _chains(output) if each[-1] == place), [header])
    line = _line_including(tree, chain) if chain[1:] else int(error[2])
    message = f"does not compile alone: {shown(place, root)}:{error[2]}: {error[3]}"
    return Finding(name, line, RULE, message, tuple(shown(each, root) for each in chain))
