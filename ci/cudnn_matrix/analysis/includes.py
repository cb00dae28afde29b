"""The include graph of a source tree, read with no compiler and no build."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from cudnn_matrix.analysis.findings import Finding, shown, skipped
from cudnn_matrix.analysis.source import CODE_SUFFIXES, Include, Source
from cudnn_matrix.system.files import source_files

MAX_FILE_MIB = 8
CUDA_HEADER = re.compile(r"(cuda|cudnn|cublas|nvrtc)\w*\.h|(driver|vector|library)_types\.h")

_STANDARD_HEADER = re.compile(
    r"[a-z_]+|(sys/\w+|assert|complex|ctype|dirent|dlfcn|errno|fcntl|fenv|float|inttypes|limits"
    r"|locale|malloc|math|memory|pthread|setjmp|signal|std[a-z]+|strings?|time|unistd|wchar)\.h"
)


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def closure(
    starts: Iterable[Source], following: Callable[[Source], Iterable[Source | None]]
) -> set[Source]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = {each for each in following(pending.pop()) if each and each not in found}
        found |= new
        pending += new
    return found


class Tree:
    """The C and C++ files under a root, and those that they include."""

    def __init__(
        self, root: Path, include_dirs: Sequence[Path] = (), files: Sequence[Path] = ()
    ) -> None:
        self.root = root
        self.skipped: list[Finding] = []
        self.files = list(files or source_files(root, self._skip))
        self.sources: dict[Path, Source] = {}
        self.includes: dict[Source, list[tuple[Include, Source | None]]] = {}
        self.includers: dict[Source, list[tuple[Source, Include]]] = defaultdict(list)
        # Includes that name no file here, and no standard header either.
        self.unresolved = 0
        self._include_dirs = [*map(str, include_dirs), str(root)]
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._pending: deque[Source] = deque()
        self._file_at, self._endings = cache(_file_at), cache(self._by_nearest_folder)
        for path in self.files:
            self._by_name[path.name].append(str(path))
        self.own = [self._source(path) for path in self.files if path.suffix in CODE_SUFFIXES]
        self.headers = [source for source in self.own if source.is_header]
        while self._pending:
            self._link(self._pending.popleft())

    def name(self, source: Source) -> str:
        return shown(source.path, self.root)

    def read(self, path: Path) -> str:
        """A file's text, or none if it is reported as skipped."""
        try:
            if path.stat().st_size > MAX_FILE_MIB << 20:
                self._skip(path, f"it is larger than {MAX_FILE_MIB} MiB")
            elif "\0" in (text := read_text(path))[:16]:
                self._skip(path, "it is not UTF-8 text, but UTF-16 or binary")
            else:
                return text
        except OSError as error:
            self._skip(path, str(error.strerror))
        return ""

    def hidden_files(self, patterns: Iterable[str]) -> list[Path]:
        """The files of those of the root's hidden folders that match."""
        folders = (each for name in patterns for each in self.root.glob(name) if each.is_dir())
        return [path for folder in folders for path in source_files(folder, self._skip)]

    def reaching(self, targets: Iterable[Source]) -> set[Source]:
        """The targets, and the files that include one by any chain."""
        return closure(targets, lambda source: (each for each, _ in self.includers[source]))

    def reached_from(self, source: Source) -> set[Source]:
        return closure([source], lambda each: (target for _, target in self.includes[each]))

    def _skip(self, path: Path, reason: str) -> None:
        self.skipped.append(skipped(shown(path, self.root), reason))

    def _source(self, path: Path) -> Source:
        if path not in self.sources:
            self.sources[path] = Source.parse(path, self.read(path))
            self._pending.append(self.sources[path])
        return self.sources[path]

    def _link(self, source: Source) -> None:
        self.includes[source] = []
        folder = os.path.dirname(source.path)
        for include in source.includes:
            path = self._resolve(include, folder)
            target = self._source(path) if path else None
            self.includes[source].append((include, target))
            if target:
                self.includers[target].append((source, include))
            elif not _STANDARD_HEADER.fullmatch(include.name):
                self.unresolved += 1

    def _resolve(self, include: Include, folder: str) -> Path | None:
        name = include.name
        for base in [*([folder] if include.quoted else []), *self._include_dirs]:
            if path := self._file_at(base, name):
                return path
        if _STANDARD_HEADER.fullmatch(name) or CUDA_HEADER.fullmatch(name):
            return None
        nearest = self._endings(os.path.normpath(name), include.quoted)
        return next((nearest[each] for each in _upwards(folder) if each in nearest), None)

    def _by_nearest_folder(self, name: str, quoted: bool) -> dict[str, Path]:
        """For each folder, the shallowest file below it whose path ends in `name`."""
        # <config.h> is another package's, unless a folder made for includes has one.
        ending = f"/{name}" if quoted or "/" in name else f"/include/{name}"
        matches = [p for p in self._by_name.get(os.path.basename(name), []) if p.endswith(ending)]
        matches.sort(key=lambda path: path.count("/"), reverse=True)
        return {folder: Path(path) for path in matches for folder in _upwards(path)}


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _file_at(folder: str, name: str) -> Path | None:
    """Links to folders are resolved, or a loop would give one file endless names."""
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return None
    parent, leaf = os.path.split(path)
    return Path(os.path.realpath(parent), leaf)
