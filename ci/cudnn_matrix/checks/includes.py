"""The include graph of a source tree, read with no compiler and no build."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

HEADER_SUFFIXES = frozenset({".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc"})

# Files that mark a folder as made by a tool.
_GENERATED = frozenset({"CACHEDIR.TAG", "CMakeCache.txt", "pyvenv.cfg"})

# Strings and numbers are matched so that a `//` or a quote inside one starts nothing.
_TOKENS = re.compile(
    r"""(?P<hidden> //[^\n]* | /\*.*?\*/
                 | \b(?:u8|[uUL])?R"(?P<tag>[^\s()\\]{0,16})\(.*?\)(?P=tag)" )
      | \#[ \t]*include[ \t]*<[^>\n]*> | \b\d[\w']* | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'""",
    re.S | re.X,
)
_DIRECTIVE = re.compile(r"\s*#\s*([a-z_]+)\s*(.*)")
_HEADER_NAME = re.compile(r'<([^>]+)>|"([^"]+)"')


@dataclass(frozen=True)
class Include:
    name: str
    line: int
    quoted: bool


def source_files(root: Path) -> Iterator[Path]:
    """The files under `root`, outside hidden folders, builds and virtual environments."""
    for folder, subfolders, names in os.walk(root):
        generated = Path(folder) != root and not _GENERATED.isdisjoint(names)
        subfolders[:] = [] if generated else sorted(n for n in subfolders if not n.startswith("."))
        if not generated:
            yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _code_lines(text: str) -> list[str]:
    """The lines with continuations joined and comments blanked, each at its first line's number."""
    joined = re.sub(
        r"^(?:.*\\\n)+.*",
        lambda lines: lines[0].replace("\\\n", "") + "\n" * lines[0].count("\n"),
        text,
        flags=re.M,
    )
    return _TOKENS.sub(
        lambda token: " " + "\n" * token[0].count("\n") if token["hidden"] else token[0], joined
    ).split("\n")


def read_includes(path: Path) -> Iterator[Include]:
    """The includes under any condition but a literally false one."""
    # For each open #if: whether this branch is dead, and whether an earlier one always holds.
    branches: list[tuple[bool, bool]] = []
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(_code_lines(text), start=1):
        if not (directive := _DIRECTIVE.match(line)):
            continue
        keyword, rest = directive.groups()
        condition = rest.strip(" \t()")
        if keyword.startswith("if"):
            branches.append((condition == "0", condition == "1"))
        elif keyword.startswith("el") and branches:
            settled = branches[-1][1]
            branches[-1] = (settled or condition == "0", settled or condition == "1")
        elif keyword == "endif" and branches:
            branches.pop()
        elif keyword in ("include", "include_next") and not any(dead for dead, _ in branches):
            name = _HEADER_NAME.match(rest)
            if name:
                yield Include(name[1] or name[2], number, quoted=name[2] is not None)


class Tree:
    """Finds the file that an include names, by the tree's own layout."""

    def __init__(self, root: Path, include_dirs: Sequence[Path]) -> None:
        self._root = root
        self._include_dirs = include_dirs
        files = list(source_files(root))
        self.headers = [path for path in files if path.suffix in HEADER_SUFFIXES]
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            self._by_name[path.name].append(path)

    def resolve(self, include: Include, includer: Path) -> Path | None:
        folders = [*([includer.parent] if include.quoted else []), *self._include_dirs, self._root]
        for folder in folders:
            if os.path.isfile(path := os.path.normpath(folder / include.name)):
                return Path(path)
        parts = Path(include.name).parts
        matches = [
            p
            for p in self._by_name.get(Path(include.name).name, [])
            if p.parts[-len(parts) :] == parts
        ]
        if len(parts) == 1 and not include.quoted:
            # <math.h> is the system's, unless a folder made for includes has one.
            matches = [path for path in matches if path.parent.name == "include"]
        return max(matches, key=lambda p: len(os.path.commonpath([p, includer])), default=None)
