"""The rules `missing-header` and `missing-library`: cuDNN's files, wherever they are named."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import Source
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.choices import Choices
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.history import file_history, files_of
from cudnn_matrix.scan.problem import Problem
from cudnn_matrix.sdk.model import Version, dotted, parse_version

_FILE = re.compile(
    r"""(?<![\w$-])(?<!\$[{(]) (?P<prefix>-l:?(?:lib)?|lib)? (?P<stem>cudnn(?:_[a-z]+){0,3}?)
        (?:_static)? (?:(?:_v(?=\d+\.)|64_)(?P<major>\d{1,2}))?
        (?:\.(?P<suffix>h|so|a|dll|lib)(?:\.(?P<version>\d{1,2}(?:\.\d{1,3}){0,2}))?)?
        (?![\w-]|\.[a-z\d])""",
    re.X,
)
# A script that puts the names together, as in libcudnn_${part}.so, and such a part.
_COMPOSES = re.compile(r"""cudnn_?(?:[${%@]|['"] *\+)""")
_PART = re.compile(r"(?<![\w$-])(?<!\$[{(])_?([a-z]{3}(?:_infer|_train)?)(?![\w.(-])")
_HALF = re.compile(r"_(infer|train)\b")
# Where a bare cudnn_ops is a library. Elsewhere it is as likely a name of the project's.
_LINKS = re.compile(r"find_library|link_lib|\bNAMES\b|libraries|LIBS|LIBRARIES")
_PROBES = re.compile(r"^\s*(el|else)?if\b(?!.*\bthen\s+\S)|\b(grep|rm|exists)\b|['\"] in\b", re.I)
# A choice at run time, and how many lines before a name it may stand.
_TESTS_VERSION = re.compile(
    r"cudnn[\w.]{0,20}(?:ver|major)\w{0,20}[()\s]{0,4}(?:[<>]=?|[=!]=) *\d", re.I
)
_NEARBY = 5
# What may stand before a name in a string of several words, if that is no sentence.
_NOT_PROSE = re.compile(r"""(#\s*include\s*\\?[<"]|\A(/|[A-Z]:[/\\]).*[/\\])\Z""")


@dataclass(frozen=True)
class _Mention:
    # Empty for a word that may be anything, which can vouch for a file but not accuse it.
    written: str
    # As the table of files has it.
    name: str
    version: Version = ()
    line: int = 0
    sure: bool = True
    # Files that are named in one group are needed together: neither stands in for the other.
    group: object = None

    @property
    def family(self) -> str:
        return _HALF.sub("", self.name)

    @property
    def is_dll(self) -> bool:
        return "64_" in self.written

    @property
    def is_header(self) -> bool:
        return self.name.endswith(".h")


def own_files(tree: Tree) -> set[str]:
    """The names that are the tree's own, as cudnn_ops is where there is a cudnn_ops.cc."""
    paths = [path for path in tree.files if path.name.startswith("cudnn_")]
    return {name for path in paths for name in (path.name, path.stem)}


def source_files(
    source: Source, guards: Guards, api: Api, own: Collection[str], in_test: bool
) -> Iterator[Problem]:
    mentions = [
        replace(found, line=include.line, group=include.branch or source)
        for include in source.includes
        if "cudnn" in include.name and guards.is_live(source, include.branch)
        for start, found in _named(include.name, "")
        # A header in any other folder is another project's.
        if not start or include.name[:start].endswith(("include/", "cudnn/", "-gnu/"))
    ]
    tests = (
        [n for line in source.lines() for n, _ in line.matches(_TESTS_VERSION)]
        if source.literals
        else []
    )

    def is_chosen(line: int) -> bool:
        return bisect_right(tests, line) > bisect_left(tests, line - _NEARBY)

    mentions += [
        replace(found, line=string.number, sure=not (in_test or is_chosen(string.number)))
        for string in source.literals
        if guards.is_live(source, string.branch)
        for _, found in _in_string(string.text, "")
        # In C++, a bare name is a label.
        if not found.written.isidentifier()
    ]
    return _problems(mentions, api, own)


def script_files(
    choices: Choices, api: Api, own: Collection[str], in_test: bool
) -> Iterator[Problem]:
    script = choices.script
    is_python = script.language == "python"
    composes = _COMPOSES.search(script.commands) is not None
    mentions = []
    for offset, text in script.strings() if is_python else script.rows():
        row = script.row_at(offset)
        found = list((_in_string if is_python else _named)(text, row))
        if composes and not (is_python and " " in text):
            found += _parts(text)
        for start, each in found:
            reach = choices.at(offset + start)
            if not reach.dead:
                is_asked = _PROBES.search(row) or (is_python and _TESTS_VERSION.search(row))
                sure = not (reach.unsure or is_asked or in_test)
                line = script.line_at(offset + start)
                group = "links" if re.search(r"\bln\s", row) else None
                mentions.append(replace(each, line=line, sure=sure, group=group))
    return _problems(mentions, api, own)


def _named(text: str, row: str) -> Iterator[tuple[int, _Mention]]:
    for match in _FILE.finditer(text):
        stem = match["stem"]
        name = f"{match['prefix'] or ''}{stem}.h" if match["suffix"] == "h" else f"lib{stem}"
        is_file = match["suffix"] or match["major"] or (match["prefix"] and stem != "cudnn")
        if name not in file_history():
            continue
        if is_file or _HALF.search(stem) or _LINKS.search(row):
            version = parse_version(match["version"] or match["major"] or "") or ()
            yield match.start(), _Mention(re.sub("^-l:?", "", match[0]), name, version)
        elif stem != "cudnn":
            yield match.start(), _Mention("", name)


def _in_string(text: str, row: str) -> Iterator[tuple[int, _Mention]]:
    words = text.split()
    is_code = len(words) == 1 or all(word.startswith("-") for word in words)
    for start, found in _named(text, row):
        if is_code or _NOT_PROSE.search(text[max(0, start - 200) : start]):
            yield start, found


def _parts(text: str) -> Iterator[tuple[int, _Mention]]:
    for match in _PART.finditer(text):
        if (name := f"libcudnn_{match[1]}") in file_history():
            yield match.start(), _Mention(name[3:] if _HALF.search(name) else "", name)


def _problems(mentions: Iterable[_Mention], api: Api, own: Collection[str]) -> Iterator[Problem]:
    files = files_of(api.version)
    present: set[_Mention] = set()
    missing = []
    for each in mentions:
        if each.name in files and api.version[: len(each.version)] == each.version:
            present.add(replace(each, line=0))
        elif each.written not in own:
            missing.append(each)
    # Names that no one release has together are a table of releases, which may know its limits.
    majors = [_majors(each) for each in missing]
    is_table = bool(majors) and not set.intersection(*majors)
    for each in missing:
        successors = sorted(name for name in files if _HALF.sub("", name) == each.family)
        if each.written and not any(_stands_in(p, each, bool(successors)) for p in present):
            rule = "missing-header" if each.is_header else "missing-library"
            yield Problem(
                each.line,
                rule,
                _message(each, successors, api),
                each.written,
                each.sure and not is_table,
            )


def _majors(mention: _Mention) -> set[int]:
    spans = file_history()[mention.name]
    return set(mention.version[:1]) or {n for a, b in spans for n in range(a[0], b[0] + 1)}


def _stands_in(present: _Mention, missing: _Mention, has_successor: bool) -> bool:
    """Whether a file that names both is ready for either release."""
    if present.is_header != missing.is_header or (present.group and present.group == missing.group):
        return False
    if present.is_dll != missing.is_dll and missing.version:
        return False
    if has_successor:
        return present.family == missing.family
    return present.name != "libcudnn" or bool(present.version)


def _message(missing: _Mention, successors: list[str], api: Api) -> str:
    version, major = dotted(api.version), api.version[0]
    message = f"{missing.written} is not in cuDNN {version}"
    if missing.name not in successors:
        spans = file_history()[missing.name]
        if earlier := [last for first, last in spans if first < api.version]:
            message += f"; the last release that had it is {dotted(max(earlier))}"
        else:
            message += f"; the first release that has it is {dotted(spans[0][0])}"
    if missing.is_header:
        return f"{message}; use {' and '.join(successors or ['cudnn.h'])}"
    spelling = "{}"
    if missing.is_dll:
        spelling = f"{{}}64_{major}.dll"
    elif ".so" in missing.written:
        spelling = f"lib{{}}.so.{major}" if missing.version else "lib{}.so"
    names = (spelling.format(name.removeprefix("lib")) for name in successors or ["libcudnn"])
    return f"{message}; use {' and '.join(names)}"
