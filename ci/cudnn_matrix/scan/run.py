"""Scans a tree, a shared library or a wheel for each of some releases."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.analysis.binaries import Binary, binaries_among, binaries_in
from cudnn_matrix.analysis.findings import Finding, shown
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import CODE_SUFFIXES, Line, Source
from cudnn_matrix.scan import encoding
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.symbols import binary_symbols, source_symbols
from cudnn_matrix.sdk.model import Version, dotted

_OF_CUDNN = re.compile(r"CUDNNWINAPI\s+cudnn|define\s+CUDNN_MAJOR\s+\d")


@dataclass(frozen=True)
class Scan:
    findings: list[Finding]
    releases: list[Version]
    files: int
    libraries: int
    unresolved_includes: int


def scan(path: Path, apis: Sequence[Api]) -> Scan:
    path = path.resolve()
    findings: list[Finding] = []
    files, unresolved = 0, 0
    binaries: Iterable[Binary | Finding] = ()
    if path.is_dir() or path.suffix in CODE_SUFFIXES or encoding.is_script(path):
        tree = Tree(path) if path.is_dir() else Tree(path.parent, files=[path])
        scripts = [each for each in tree.files if encoding.is_script(each)]
        findings += [*_scan_tree(tree, scripts, apis), *tree.skipped]
        files, unresolved = len(tree.own) + len(scripts), tree.unresolved
        binaries = binaries_among(tree.files, tree.root)
    else:
        binaries = binaries_in(path)
    libraries = 0
    for binary in binaries:
        if isinstance(binary, Finding):
            findings.append(binary)
        # A bundled copy of cuDNN needs its own parts.
        elif not Path(binary.name).name.startswith(("libcudnn.", "libcudnn_")):
            libraries += 1
            findings += [each for api in apis for each in binary_symbols(binary, api)]
    return Scan(sorted(set(findings)), [api.version for api in apis], files, libraries, unresolved)


def _scan_tree(tree: Tree, scripts: Sequence[Path], apis: Sequence[Api]) -> Iterator[Finding]:
    texts = {path: text for path in scripts if "cudnn" in (text := tree.read(path)).lower()}
    mentioning = [s for s in tree.sources.values() if "cudnn" in s.code.lower()]
    users = [source for source in mentioning if not _is_copy_of_cudnn(source)]
    # A file may test the version by a macro of another's, and never name cuDNN itself.
    wrappers = {m.name for s in users for m in s.macros if "CUDNN_VERSION" in (m.body or "")}
    named = set(mentioning)
    users += [s for s in tree.own if s not in named and _tests_any(s, wrappers)]
    users = [source for source in users if source.path.is_relative_to(tree.root)]
    all_names = {name for api in apis for name in api.names}
    for api in apis:
        guards = Guards(tree, api)
        live = guards.live_files(users)
        yield from source_symbols(tree, live, guards, api, all_names)
        for path, problems in _encoding_problems(live, texts, guards, api.version):
            for line, message in problems:
                yield Finding(
                    shown(path, tree.root),
                    line,
                    "version-encoding",
                    message,
                    symbol="CUDNN_VERSION",
                    cudnn=dotted(api.version),
                )
        yield from guards.skipped


def _is_copy_of_cudnn(source: Source) -> bool:
    return source.path.name.startswith("cudnn") and _OF_CUDNN.search(source.code) is not None


def _tests_any(source: Source, macros: set[str]) -> bool:
    return any(not macros.isdisjoint(re.findall(r"\w+", b.condition)) for b in source.branches)


def _encoding_problems(
    sources: Sequence[Source], scripts: Mapping[Path, str], guards: Guards, version: Version
) -> Iterator[tuple[Path, Iterable[encoding.Problem]]]:
    if version >= (8,):
        for path, text in scripts.items():
            yield path, encoding.reads_old_header(encoding.script_code(path, text, strings=True))
    if version >= (9,):
        for path, text in scripts.items():
            rows = enumerate(encoding.script_code(path, text, strings=False).split("\n"), start=1)
            yield path, encoding.old_arithmetic([Line(n, row, None) for n, row in rows])
        major, minor, patch = version
        number = major * 10000 + minor * 100 + patch
        for source in sources:
            yield source.path, encoding.source_encoding(source, guards, number)
