"""A Python file or a build script as `scan` sees it: its commands, and the choices around them.

What is left out of a view is overwritten with spaces, so that one offset serves in all of them.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from cudnn_matrix.analysis.source import Branch, Line

CONTAINER_FILE = re.compile(r"(?i:(.*\.)?(docker|container)file([.\-_].*)?)|Singularity.*|.*\.def")
_DOCUMENT = re.compile(r".*\.(md|rst|html|adoc|dox|dockerignore)(\.in)?|README.*|MANIFEST\.in")
# The first that matches a file's name, less a template's suffix, decides.
_LANGUAGES = {
    "python": r".*\.(pyx?|bzl|bazel|BUILD|gypi?)|BUILD|WORKSPACE|SCons(truct|cript)|wscript",
    "cmake": r".*\.cmake|CMakeLists\.txt",
    "meson": r"meson\.build",
    "make": r"(GNU)?[Mm]akefile.*|.*\.(mk|am)",
    "batch": r".*\.(bat|cmd)",
    "xml": r".*\.(vcxproj|props|targets|nuspec)",
    "slashes": r"build\.rs|Jenkinsfile.*|.*\.gradle",
    "lua": r"(xmake|premake\d?)\.lua",
    "shell": r".*\.(sh|bash|ps1|m4|ac|pr[oi]|gni?|spec|slurm|sbatch)|configure|PKGBUILD|extconf\.rb"
    rf"|{CONTAINER_FILE.pattern}",
}
_LANGUAGE = re.compile("|".join(f"(?P<{name}>{files})" for name, files in _LANGUAGES.items()))

# What is left open runs to the end of its line or file, so that no text is searched twice.
_QUOTED = r'"(?:\\(?s:.)|[^"\\])*+"?'
_PYTHON_STRING = (
    r"""(?P<quotes>'{3}|"{3})(?s:.*?)(?:(?P=quotes)|\Z)"""
    r"""|"(?:\\(?s:.)|[^"\\\n])*+"?|'(?:\\(?s:.)|[^'\\\n])*+'?"""
)
_HASH_COMMENT = rf"(?<![^\s;])\#.*|^dnl\b.*|(?P<text>{_QUOTED}|'[^'\n]*')"
_COMMENT = {
    "python": rf"\#.*|(?P<text>{_PYTHON_STRING})",
    "cmake": rf"\#\[(=*)\[(?s:.*?)(?:\]\1\]|\Z)|\#.*|(?P<text>{_QUOTED})",
    "batch": r"(?i:^[ \t@]*(?:rem\b|::)).*",
    "xml": r"<!--(?s:.*?)(?:-->|\Z)",
    "slashes": rf"//.*|/\*(?s:.*?)(?:\*/|\Z)|(?P<text>{_QUOTED})",
    "lua": rf"--.*|(?P<text>{_QUOTED})",
}

_IN_BRACKETS = r"""(?:"(?:\\(?s:.)|[^"\\])*+"|'[^'\n]*'|[^()]|\([^()]*+\))*+"""
_SPOKEN = re.compile(
    # Calls that address a person, and the help texts of CMake's variables.
    rf"""(?:\b(?i:message|print\w*|warn\w*|error|info|debug|fail|fatal|critical|exception|option|AC_MSG_\w+)
          | \b[A-Z]\w*(?:Error|Exception) ) [ \t]*\( {_IN_BRACKETS}
      | \$\((?:error|warning|info)\b {_IN_BRACKETS}
      | \b(?:DOC|CACHE\s+[A-Z]+)\s+ {_QUOTED}
      # The shell's, unless they go to a file or a pipe.
      | (?P<command> \b(?:(?i:echo)|printf|Write-\w+|LABEL|die|log\w*)[ \t]
          (?:{_QUOTED}|'[^'\n]*'|\\\n|[^\n;|&>])*+ ) (?P<kept>\|(?!\|)|>(?!\s*(?:&|/dev/)))?
      | ^[ \t]*cat[ \t]+(?:>&2[ \t]*)?<<-?[ \t]*['"]?(?P<end>\w+)['"]?[ \t]*(?:>&2)?\n
          (?s:.*?)(?:^\s*(?P=end)$|\Z)""",
    re.X | re.M,
)
_SENTENCE = re.compile(r'[" ](?i:the|is|are|was|not|please|needs|requires) ')
_KEYWORD = {
    "cmake": rf"(?i:^[ \t]*(if|elseif|else|endif))[ \t]*\(({_IN_BRACKETS})\)?",
    "meson": r"^[ \t]*(if|elif|else|endif)\b(.*)",
    "make": r"^ *((?:else +)?if(?:n?eq|n?def)|else|endif)\b(.*)",
    "shell": r"(?:^|[;&(]|\b(?:then|do|RUN)\b)[ \t]*(if|elif|case|else|fi|esac)(?![^\s;)])"
    r"((?:(?<=if)|(?<=case))[^;\n]*)?",
}
_PYTHON_KEYWORD = re.compile(r"(if|elif|else|try|except)\b((?:[^:\[\]]|\[[^\[\]]*\])*+):")
# The condition of a block that expects to fail.
ATTEMPT = "try"


def language(path: Path) -> str | None:
    if _DOCUMENT.fullmatch(path.name):
        return None
    match = _LANGUAGE.fullmatch(path.stem if path.suffix in (".in", ".tpl") else path.name)
    return match.lastgroup if match else "shell" if path.suffix == ".in" else None


def _spaces(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


class Script:
    def __init__(self, path: Path, text: str, kind: str = "") -> None:
        self.path, self.language = path, kind or language(path) or "shell"
        comment = _COMMENT.get(self.language, _HASH_COMMENT)
        # Without comments and docstrings.
        self.code = re.sub(comment, _unless_code, text, flags=re.M)
        self._breaks = [match.end() for match in re.finditer("\n", text)]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._breaks, offset) + 1

    def row_at(self, offset: int) -> str:
        """The line of `commands` there, as far as it is near."""
        before = self.commands[max(0, offset - 200) : offset].rpartition("\n")[2]
        return before + self.commands[offset : offset + 400].partition("\n")[0]

    def rows(self) -> Iterator[tuple[int, str]]:
        """The lines of `commands`, by offset."""
        return ((row.start(), row[0]) for row in re.finditer(".+", self.commands))

    def expression_lines(self) -> list[Line]:
        rows = (row for row in re.finditer(".+", self.expressions) if row[0].strip())
        return [
            Line(self.line_at(row.start()), row[0], self.branch_at(row.start())) for row in rows
        ]

    @cached_property
    def commands(self) -> str:
        """The code, without what it says to people."""

        def unless_kept(match: re.Match[str]) -> str:
            is_command = match["kept"] or (match["command"] and self.language == "python")
            return match[0] if is_command else _spaces(match[0])

        def unless_sentence(string: re.Match[str]) -> str:
            return _spaces(string[0]) if _SENTENCE.search(string[0]) else string[0]

        commands = _SPOKEN.sub(unless_kept, self.code)
        return commands if self.language == "python" else re.sub(_QUOTED, unless_sentence, commands)

    @cached_property
    def expressions(self) -> str:
        """The code, without Python's strings but for the fields of the formatted ones."""
        if self.language != "python":
            return self.code

        def fields(string: re.Match[str]) -> str:
            formatted = self.code[string.start() - 1] in "fF"
            pattern = r"(\{[^{}]*\})|[^\n]" if formatted else r"()[^\n]"
            return re.sub(pattern, lambda each: each[1] or " ", string[0])

        return re.sub(_PYTHON_STRING, fields, self.code)

    def strings(self) -> Iterator[tuple[int, str]]:
        """Python's strings that are not said to people, without quotes, by offset."""
        for string in re.finditer(_PYTHON_STRING, self.code):
            if self.commands[string.start()] != " ":
                quotes = len(string["quotes"] or '"')
                yield string.start() + quotes, string[0][quotes:-quotes]

    @cached_property
    def choices(self) -> list[tuple[int, Branch | None]]:
        """The offsets at which another branch of an `if` begins to hold."""
        return [(0, None), *(self._indented() if self.language == "python" else self._bracketed())]

    def branch_at(self, offset: int) -> Branch | None:
        return self.choices[bisect_right(self.choices, offset, key=lambda each: each[0]) - 1][1]

    def _bracketed(self) -> Iterator[tuple[int, Branch | None]]:
        if self.language not in _KEYWORD:
            return
        branch: Branch | None = None
        for match in re.finditer(_KEYWORD[self.language], self.code, re.M):
            keyword, condition, line = match[1].lower(), match[2], self.line_at(match.end(1))
            if keyword.endswith("eq"):
                condition = condition.replace(",", "!=" if keyword.endswith("neq") else "==")
            if keyword in ("endif", "fi", "esac"):
                branch = branch and branch.parent
            elif not keyword.startswith("el"):
                branch = Branch(line, condition, branch, None)
            elif branch:
                branch = Branch(line, "" if keyword == "else" else condition, branch.parent, branch)
            yield match.end(), branch

    def _indented(self) -> Iterator[tuple[int, Branch | None]]:
        blocks: list[tuple[int, Branch]] = []
        brackets = 0
        for row in re.finditer(r"^([ \t]*)(\S.*)", self.expressions, re.M):
            continued = brackets > 0
            brackets += sum(map(row[2].count, "([{")) - sum(map(row[2].count, ")]}"))
            if continued:
                continue
            closed = None
            while blocks and blocks[-1][0] >= len(row[1]):
                closed = blocks.pop()[1]
            parent = blocks[-1][1] if blocks else None
            if closed:
                yield row.start(), parent
            if match := _PYTHON_KEYWORD.match(self.expressions, row.start(2), row.end() + 400):
                attempt = match[1] in ("try", "except")
                condition = ATTEMPT if attempt else self.code[match.start(2) : match.end(2)]
                previous = closed if match[1].startswith("el") else None
                branch = Branch(self.line_at(row.start()), condition.strip(), parent, previous)
                blocks.append((len(row[1]), branch))
                yield min(match.end(), row.end()), branch


def _unless_code(token: re.Match[str]) -> str:
    groups, text = token.groupdict(), token.string
    if groups.get("quotes"):
        before = text[max(0, token.start() - 200) : token.start()].rstrip("rRfFbBuU").rstrip()
        return token[0] if before.endswith(("=", "(", ",", "[")) else _spaces(token[0])
    return token[0] if groups.get("text") else _spaces(token[0])
