"""The rule `self-contained`: each public header compiles alone, twice over, without CUDA."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudnn_matrix.checks.findings import Finding, library_of, shown
from cudnn_matrix.checks.forbidden import reaches
from cudnn_matrix.checks.includes import read_includes
from cudnn_matrix.process import attempt
from cudnn_matrix.sdk.toolchain import host_compiler

RULE = "self-contained"

# Distributions put these in /usr/include, which cannot be taken off the path.
_CUDA_HEADER = re.compile(r"(cuda|cudnn|cublas|nvrtc)\w*\.h|(driver|vector|library)_types\.h")
_BARE_ENVIRONMENT = {"CPATH": "", "CPLUS_INCLUDE_PATH": "", "LC_ALL": "C"}


def standalone_findings(
    root: Path, headers: Sequence[Path], include_dirs: Sequence[Path], libraries: tuple[str, ...]
) -> list[Finding]:
    def check(header: Path) -> list[Finding]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "alone.cc")
            source.write_text(f'#include "{header}"\n' * 2)
            flags = ["-std=c++17", "-fsyntax-only", "-H", *(f"-I{each}" for each in include_dirs)]
            done = attempt([*host_compiler(), *flags, source], env=_BARE_ENVIRONMENT)
        findings = list(_unwanted_includes(root, header, done.stderr, libraries))
        return findings + ([_compile_error(root, header, done.stderr)] if done.returncode else [])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [finding for findings in pool.map(check, headers) for finding in findings]


def _chains(output: str) -> Iterator[list[Path]]:
    """The chain to each file opened, from -H's listing, which has a dot for each level."""
    chain: list[Path] = []
    for dots, name in re.findall(r"^(\.+) (.+)$", output, re.M):
        chain = [*chain[: len(dots) - 1], Path(os.path.normpath(name))]
        yield chain


def _line_including(chain: Sequence[Path]) -> int:
    includes = read_includes(chain[0])
    return next((each.line for each in includes if Path(each.name).name == chain[1].name), 1)


def _unwanted_includes(
    root: Path, header: Path, output: str, libraries: tuple[str, ...]
) -> Iterator[Finding]:
    """What only the compiler sees: chains through macros, and through headers outside the tree."""
    name, reported = shown(header, root), set()
    for chain in _chains(output):
        last = chain[-1]
        if last.is_relative_to(root):
            continue
        cuda = "CUDA" if _CUDA_HEADER.fullmatch(last.name) else None
        culprit = library_of(f"{last.parent.name}/{last.name}", libraries) or cuda
        if culprit and culprit not in reported:
            reported.add(culprit)
            line, names = _line_including(chain), tuple(shown(each, root) for each in chain)
            if culprit in libraries:
                yield reaches(name, line, culprit, names)
            else:
                yield Finding(name, line, RULE, "is public, but needs CUDA or cuDNN", names)


def _compile_error(root: Path, header: Path, output: str) -> Finding:
    name = shown(header, root)
    error = re.search(r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.+)$", output, re.M)
    if not error:
        return Finding(name, 1, RULE, f"does not compile alone: {output.strip()}", (name,))
    place = Path(os.path.normpath(error[1]))
    chain = next((each for each in _chains(output) if each[-1] == place), [header])
    line = _line_including(chain) if chain[1:] else int(error[2])
    message = f"does not compile alone: {shown(place, root)}:{error[2]}: {error[3]}"
    return Finding(name, line, RULE, message, tuple(shown(each, root) for each in chain))
