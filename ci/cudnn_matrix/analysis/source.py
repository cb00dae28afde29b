"""A C or C++ file as the checks see it: its code and directives, with no comments or strings.

A preprocessor follows one branch of each #if, and the checks need all of them.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HEADER_SUFFIXES = frozenset(
    {".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp"}
)
CODE_SUFFIXES = HEADER_SUFFIXES | {".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu"}

# Marks a line break that does not end the logical line. Reading as text leaves none in a file.
_SOFT_BREAK = "\r"
_SPLIT_WORD = re.compile(r"\\\n(?<=[\w/]\\\n)[\w/.>]+(?:\\\n[\w/.>]+)*")
# What is left open runs to the end of its line or file, so that no text is searched twice.
_HIDDEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z)
      | \#[ \t\r]*include(?:_next)? (?:[ \t\r]|/\*[^\n*]*\*/)* (?:<[^<>\n]*>|"[^"\n]*")
      | \#[ \t]*define[ \t]+\w+[ \t]+"[\w./-]+\.h\w*"
      | "(?<=R")(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)
      | "(?:\\.|[^"\\\n])*+"?
      | '(?:(?<![0-9a-fA-F]')|(?<=u8')|(?<=case'))(?:\\.|[^'\\\n])*+'?""",
    re.S | re.X,
)
_DIRECTIVE = re.compile(r"\n([^\S\n]*)#[^\S\n]*([a-z_]+)([^\n]*)")
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)")
_HEADER_NAME = re.compile(r'\s*(?:<([^>]+)>|"([^"]+)")')
_BRACKET_OR_COMMA = re.compile(r"[][(){},]")
_MAX_ARGUMENTS = 2000
_NEGATED_NAME = re.compile(r"!\s*defined[\s(]+(\w+)[\s)]*")


@dataclass(eq=False, slots=True)
class Branch:
    """The lines under one #if, #elif or #else."""

    line: int
    condition: str
    parent: "Branch | None"
    previous: "Branch | None"
    # Whether a literal 0 or 1 rules out this branch, and those that follow it.
    never: bool = False
    last: bool = False


@dataclass(frozen=True, slots=True)
class Include:
    name: str
    line: int
    quoted: bool
    branch: Branch | None


@dataclass(frozen=True, slots=True)
class Macro:
    """A #define, or with no body an #undef."""

    name: str
    parameters: tuple[str, ...] | None
    body: str | None
    line: int
    branch: Branch | None


@dataclass(frozen=True, slots=True)
class Line:
    """A logical line of code, or a #define."""

    number: int
    text: str
    branch: Branch | None

    def matches(self, pattern: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
        """Each match with the number of the physical line that it starts on."""
        number, offset = self.number, 0
        for match in pattern.finditer(self.text):
            number += self.text.count(_SOFT_BREAK, offset, match.start())
            offset = match.start()
            yield number, match


@dataclass(eq=False)
class Source:
    """All but what lies under `#if 0`."""

    path: Path
    code: str
    includes: list[Include] = field(default_factory=list)
    macros: list[Macro] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    # Each #error.
    errors: list[Line] = field(default_factory=list)
    # The strings that mention cuDNN, without their quotes. `code` holds no strings.
    literals: list[Line] = field(default_factory=list)
    # For each directive's offset in `code`: the branch that follows, and whether it is a #define.
    _directives: dict[int, tuple[Branch | None, bool]] = field(default_factory=dict)

    @classmethod
    def parse(cls, path: Path, text: str) -> "Source":
        # Compilers continue a line even if blanks follow its backslash.
        text = re.sub(r"\\[ \t]+\n", "\\\\\n", text)
        joined = _SPLIT_WORD.sub(_rejoin, text).replace("\\\n", _SOFT_BREAK)
        source = cls(path, _HIDDEN.sub(_blank, joined))
        source._read_directives(deque(_literals(joined) if "cudnn" in joined else ()))
        return source

    @property
    def is_header(self) -> bool:
        return self.path.suffix in HEADER_SUFFIXES

    def lines(self) -> Iterator[Line]:
        number, offset, branch = 1, 0, None
        for text in self.code.split("\n"):
            branch, wanted = self._directives.get(offset, (branch, True))
            if wanted and text.strip() and not (branch and branch.never):
                yield Line(number, text, branch)
            number += 1 + text.count(_SOFT_BREAK)
            offset += 1 + len(text)

    def _read_directives(self, literals: deque[tuple[int, str]]) -> None:
        text = f"\n{self.code}"
        branch: Branch | None = None
        line, counted = 0, 0
        for match in _DIRECTIVE.finditer(text):
            _, keyword, rest = match.groups()
            line += sum(text.count(each, counted, match.end(1)) for each in ("\n", _SOFT_BREAK))
            counted = match.end(1)
            while literals and literals[0][0] < line:
                self.literals.append(Line(*literals.popleft(), branch))
            rest = rest.replace(_SOFT_BREAK, " ")
            if keyword in ("if", "ifdef", "ifndef"):
                branch = self._open(line, keyword, rest, branch, None)
            elif keyword in ("elif", "elifdef", "elifndef", "else") and branch:
                branch = self._open(line, keyword, rest, branch.parent, branch)
            elif keyword == "endif" and branch:
                branch = branch.parent
            elif not (branch and branch.never):
                self._record(line, keyword, rest, branch)
            self._directives[match.start()] = (branch, keyword == "define")
        self.literals += (Line(*each, branch) for each in literals)
        self._expand_includes()

    def _open(
        self, line: int, keyword: str, rest: str, parent: Branch | None, previous: Branch | None
    ) -> Branch:
        condition = "1" if keyword == "else" else rest.strip()
        if keyword.endswith("def"):
            condition = f"{'!' if keyword.endswith('ndef') else ''}defined({condition})"
        literal, settled = condition.strip("() \t"), bool(previous and previous.last)
        never = settled or literal in ("0", "false") or bool(parent and parent.never)
        branch = Branch(line, condition, parent, previous, never, settled or literal == "1")
        self.branches.append(branch)
        return branch

    def _record(self, line: int, keyword: str, rest: str, branch: Branch | None) -> None:
        if keyword in ("include", "include_next"):
            name = _HEADER_NAME.match(rest)
            written = (name[1] or name[2]) if name else rest.strip()
            self.includes.append(Include(written, line, not (name and name[1]), branch))
        elif keyword == "error":
            self.errors.append(Line(line, rest, branch))
        elif keyword in ("define", "undef") and (macro := _DEFINITION.match(rest)):
            names = None if macro[2] is None else tuple(re.findall(r"[\w.]+", macro[2]))
            body = macro[3].strip() if keyword == "define" else None
            self.macros.append(Macro(macro[1], names, body, line, branch))
            tested = branch and not branch.parent and _NEGATED_NAME.fullmatch(branch.condition)
            if branch and tested and tested[1] == macro[1] and body == "":
                branch.condition = "1"  # An include guard.

    def _expand_includes(self) -> None:
        """Follows `#include NAME` where this file defines NAME."""
        named = {m.name: found for m in self.macros if (found := _HEADER_NAME.match(m.body or ""))}
        for index, each in enumerate(self.includes):
            if name := named.get(each.name):
                self.includes[index] = Include(
                    name[1] or name[2], each.line, not name[1], each.branch
                )


def arguments_at(text: str, start: int) -> list[str]:
    """The arguments that begin at `start`, just after a "(". None, if they never end."""
    arguments, depth = [], 0
    for mark in _BRACKET_OR_COMMA.finditer(text, start, start + _MAX_ARGUMENTS):
        if not depth and mark[0] in ",)":
            arguments.append(text[start : mark.start()])
            start = mark.end()
            if mark[0] == ")":
                return arguments
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
    return []


def _rejoin(word: re.Match[str]) -> str:
    return word[0].replace("\\\n", "") + _SOFT_BREAK * word[0].count("\n")


def _literals(text: str) -> Iterator[tuple[int, str]]:
    line, counted = 1, 0
    for token in _HIDDEN.finditer(text):
        if "cudnn" in token[0] and _blank(token).startswith('""'):
            line += sum(text.count(each, counted, token.start()) for each in ("\n", _SOFT_BREAK))
            counted = token.start()
            yield line, token[0][1:-1]


def _blank(token: re.Match[str]) -> str:
    text = token[0]
    if text[0] == "#" or token.string.endswith("__has_include(", 0, token.start()):
        return re.sub(r"/\*.*?\*/", " ", text)
    breaks = _SOFT_BREAK * (text.count("\n") + text.count(_SOFT_BREAK))
    return (" " if text[0] == "/" else '""') + breaks
