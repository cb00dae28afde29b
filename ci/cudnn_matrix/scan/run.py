"""Scans a tree, a shared library or a wheel for each of some releases."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cudnn_matrix.analysis.binaries import Binary, binaries_among, binaries_in
from cudnn_matrix.analysis.findings import Finding, shown
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import CODE_SUFFIXES, Source
from cudnn_matrix.scan import encoding, files, refusals
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.build_lists import left_out
from cudnn_matrix.scan.choices import Choices
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.helpers import Helpers
from cudnn_matrix.scan.manifests import manifest_format, read_manifest
from cudnn_matrix.scan.pins import pin_problems, script_pins
from cudnn_matrix.scan.problem import Problem
from cudnn_matrix.scan.scripts import Script, language
from cudnn_matrix.scan.specs import Pin
from cudnn_matrix.scan.switches import unhandled_enumerators
from cudnn_matrix.scan.symbols import binary_symbols, source_symbols
from cudnn_matrix.sdk.model import Version, dotted

# The hidden folders that are read all the same.
_CI_FOLDERS = (
    *(".github", ".gitlab", ".ci", ".circleci", ".buildkite", ".jenkins", ".azure*"),
    *(".binder", ".devcontainer", ".docker"),
)
_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$)|_test\.\w+$")
_MAX_CODE = 200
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
    read, unresolved = 0, 0
    binaries: Iterable[Binary | Finding] = ()
    if path.is_dir() or path.suffix in CODE_SUFFIXES or language(path) or manifest_format(path):
        tree = Tree(path) if path.is_dir() else Tree(path.parent, files=[path])
        reading = _Reading(tree, whole=path.is_dir())
        all_names = {name for api in apis for name in api.names}
        findings += [each for api in apis for each in reading.findings(api, all_names)]
        findings += tree.skipped
        read, unresolved = reading.count, tree.unresolved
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
    return Scan(sorted(set(findings)), [api.version for api in apis], read, libraries, unresolved)


class _Reading:
    """The files of a tree that bear on cuDNN, read once for all releases."""

    def __init__(self, tree: Tree, *, whole: bool) -> None:
        self._tree = tree
        paths = tree.files + tree.hidden_files(_CI_FOLDERS if whole else ())
        manifests = {path: tree.read(path) for path in paths if manifest_format(path)}
        self._texts = {p: tree.read(p) for p in paths if p not in manifests and language(p)}
        self.count = len(tree.own) + len(self._texts) + len(manifests)
        self._scripts = [Script(*each) for each in self._texts.items() if _mentions(each[1])]
        self._pins: dict[Path, list[Pin]] = {}
        for path, text in manifests.items():
            if _mentions(text):
                self._pins[path], commands = read_manifest(path, text)
                self._scripts.append(commands)
        self._sources = _users(tree)
        self._own_files = files.own_files(tree)
        self._rows = cache(lambda path: tree.read(path).split("\n"))

    def findings(self, api: Api, all_names: set[str]) -> Iterator[Finding]:
        tree, guards = self._tree, Guards(self._tree, api)
        helpers = Helpers(tree, self._texts, guards)
        scripts = [Choices(script, api) for script in self._scripts]
        sources = guards.live_files(self._sources, left_out(self._sources, scripts, self._texts))
        yield from source_symbols(tree, sources, guards, api, all_names)
        for source in sources:
            for problem in self._in_source(source, guards, helpers, api):
                yield self._finding(source.path, problem, api)
        pins = {}
        for choices in scripts:
            path = choices.script.path
            in_test = choices.script.language == "python" and self._is_test(path)
            pins[path] = [*self._pins.get(path, ()), *script_pins(choices, in_test)]
            for problem in self._in_script(choices, helpers, api, in_test):
                yield self._finding(path, problem, api)
        yield from (self._finding(*each, api) for each in pin_problems(pins, tree.root, api))
        yield from guards.skipped

    def _in_source(
        self, source: Source, guards: Guards, helpers: Helpers, api: Api
    ) -> Iterator[Problem]:
        in_test = self._is_test(source.path)
        yield from files.source_files(source, guards, api, self._own_files, in_test)
        for refusal in refusals.source_refusals(source, guards, api):
            yield refusal._replace(sure=refusal.sure and not in_test)
        yield from unhandled_enumerators(source, guards, api)
        if api.version >= (9,):
            yield from encoding.source_encoding(source, guards, helpers, api.number)

    def _in_script(
        self, choices: Choices, helpers: Helpers, api: Api, in_test: bool
    ) -> Iterator[Problem]:
        yield from files.script_files(choices, api, self._own_files, in_test)
        yield from refusals.script_refusals(choices, api)
        if api.version >= (8,):
            yield from encoding.reads_old_header(choices.script, in_test)
        if api.version >= (9,):
            yield from encoding.script_encoding(choices, helpers)

    def _is_test(self, path: Path) -> bool:
        """A test's strings are often its data, and its fixtures are made for one release."""
        return _TEST.search(shown(path, self._tree.root)) is not None

    def _finding(self, path: Path, problem: Problem, api: Api) -> Finding:
        row = self._rows(path)[problem.line - 1] if problem.quoted else ""
        return Finding(
            shown(path, self._tree.root),
            problem.line,
            problem.rule,
            problem.message,
            level="error" if problem.sure else "note",
            symbol=problem.symbol,
            cudnn=dotted(api.version),
            code=" ".join(row.split())[:_MAX_CODE],
        )


def _mentions(text: str) -> bool:
    return "cudnn" in text.lower()


def _users(tree: Tree) -> list[Source]:
    mentioning = [s for s in tree.sources.values() if s.literals or _mentions(s.code)]
    users = [source for source in mentioning if not _is_copy_of_cudnn(source)]
    # A file may test the version by a macro of another's, and never name cuDNN itself.
    bodies = ((macro.name, macro.body or "") for source in users for macro in source.macros)
    wrappers = {name for name, body in bodies if re.search("CUDNN_(VERSION|MAJOR)", body)}
    named = set(mentioning)
    users += [s for s in tree.own if s not in named and _tests_any(s, wrappers)]
    return [source for source in users if source.path.is_relative_to(tree.root)]


def _is_copy_of_cudnn(source: Source) -> bool:
    return source.path.name.startswith("cudnn") and _OF_CUDNN.search(source.code) is not None


def _tests_any(source: Source, macros: set[str]) -> bool:
    return any(not macros.isdisjoint(re.findall(r"\w+", b.condition)) for b in source.branches)
