"""The rule `version-encoding`.

Up to 8, cuDNN's version number counts the major as 1,000. From 9 it counts it as 10,000.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudnn_matrix.analysis.source import Line, Source
from cudnn_matrix.scan.expression import Comparison
from cudnn_matrix.scan.guards import Guards

Problem = tuple[int, str]

_SCRIPT_SUFFIXES = (".cmake", ".py", ".pyx", ".sh", ".bash", ".bzl", ".mk", ".m4", ".ac", ".in")
_SCRIPT_NAME = re.compile(r"CMakeLists\.txt|meson\.build|configure|(Makefile|Dockerfile).*")
_PYTHON_HIDDEN = re.compile(
    r"""\#.*|(?P<quotes>'{3}|"{3})(?s:.*?)(?:(?P=quotes)|\Z)"""
    r"""|(?P<text>"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?)"""
)
_CMAKE_COMMENT = re.compile(
    r"\#\[(=*)\[(?s:.*?)(?:\]\1\]|\Z)|\#.*|(?P<text>\"(?:\\.|[^\"\\])*+\"?)"
)

_NAME = re.compile(r"[A-Za-z_]\w*+(?:(?:\.|::|->)\w++)*+")
_WHOLE_VERSION = re.compile(r"cudnn\w*ver|cudnn\.version|version_?cudnn", re.I)
_OTHER_NUMBER = re.compile(r"major|minor|patch|cudart|frontend|device|cuda_?ver|_str", re.I)
_ASSIGNED = re.compile(r"(?:\b(\w++)\s*+=(?!=)|#\s*define\s+(\w++)\s)([^;=]{1,200})")
# What may follow or precede a name and leave its value the same: calls, casts, CMake's braces.
_AFTER = r"""(?:\(\s*\)|[\s)}"])*+"""
_SIGN = r"[<>=!]=|[<>]|(?:VERSION_)?(?:LESS|GREATER)(?:_EQUAL)?|(?:VERSION_|STR)?EQUAL|-[gl][et]"
_NUMBER = r"(\d[\d_']*+)[uUlL]*+(?![\w.])"
_DIVIDED = re.compile(rf"{_AFTER}(?://?|%|,(?= ?1000\)))\s*+1[_']?000(?:\.0?)?[uUlL]*+(?![\w'])")
_COMPARED = re.compile(rf"""{_AFTER}({_SIGN})[\s("]*+{_NUMBER}""")
_COMPARED_TO = re.compile(rf"""\b{_NUMBER}[\s)"]*+({_SIGN})[\s("${{]*+$""")
_COMPOSED = re.compile(
    rf"major\w*+{_AFTER}\*\s*1000\b|\b1000\s*\*[\s(${{]*+\w*major"
    r"|\*\s*1000[\s)]*+\+[\w\s()]{1,40}\*\s*100\b",
    re.I,
)
_TESTS_ERA = re.compile(r"[<>]=?\s*(?:[89]|9000|10000|90000)\b|(?:LESS|GREATER)\w* \"?[89]0*\b")
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
# How many lines away the branch for the new encoding may stand.
_NEARBY = 12

_NEW_ENCODING = "from cuDNN 9, the version is major * 10000 + minor * 100 + patch"


def is_script(path: Path) -> bool:
    return path.suffix in _SCRIPT_SUFFIXES or _SCRIPT_NAME.fullmatch(path.name) is not None


def script_code(path: Path, text: str, *, strings: bool) -> str:
    """A script without its comments. Python's strings go too, unless `strings`."""
    python = path.suffix in (".py", ".pyx", ".bzl")

    def blank(token: re.Match[str]) -> str:
        kept = token["text"] and (strings or not python)
        formatted = token["text"] and text[token.start() - 1] in "fF"
        fields = " ".join(re.findall(r"\{[^{}]*\}", token[0])) if formatted else ""
        return token[0] if kept else f" {fields}" + "\n" * token[0].count("\n")

    return (_PYTHON_HIDDEN if python else _CMAKE_COMMENT).sub(blank, text)


def reads_old_header(code: str) -> Iterator[Problem]:
    """A script that searches cudnn.h for the version, and knows no other header."""
    macro = re.search(r"CUDNN_(MAJOR|MINOR|PATCHLEVEL)\b|define\W+CUDNN_VERSION", code)
    reads = re.search(r"(?i:file)\s*\(\s*(READ|STRINGS)|\b(grep|awk|sed|open|read_text)\b", code)
    if not (macro and reads) or re.search(r"cudnn_version\S{0,12}\.h|cudnn\*|_version\.h", code):
        return
    places = [m.start() for m in re.finditer(r"(?<!include <)\bcudnn\\?\.h\b", code)]
    if places:
        nearest = min(places, key=lambda place: abs(place - macro.start()))
        message = "looks for the version in cudnn.h alone; from cuDNN 8 it is in cudnn_version.h"
        yield code.count("\n", 0, nearest) + 1, message


def old_arithmetic(lines: Sequence[Line]) -> Iterator[Problem]:
    """In any of the languages: `version / 1000`, `major * 1000` and `version >= 9100`."""
    copies: set[str] = set()

    def is_version(name: str) -> bool:
        return name in copies or bool(
            _WHOLE_VERSION.search(name) and not _OTHER_NUMBER.search(name)
        )

    for index, line in enumerate(lines):
        found = []
        for number, name in line.matches(_NAME):
            if is_version(name[0]):
                found += [(number, each) for each in _misuses(line.text, name)]
        if "cudnn" in line.text.lower():
            composed = f"counts the major as 1000; {_NEW_ENCODING}"
            found += [(number, composed) for number, _ in line.matches(_COMPOSED)]
        if found and not _handles_both(lines, index):
            yield from found
        for variable, macro, value in _ASSIGNED.findall(line.text):
            plain = not re.search(r"[-+*/%?]|[<>] ?\d", value.replace("->", "."))
            is_copy = plain and any(map(is_version, _NAME.findall(value)))
            (copies.add if is_copy else copies.discard)(variable or macro)


def _misuses(text: str, name: re.Match[str]) -> Iterator[str]:
    if _DIVIDED.match(text, name.end()):
        yield f"takes {name[0]} apart by 1000; {_NEW_ENCODING}"
    if match := _COMPARED.match(text, name.end()):
        yield from _old_comparison(match[1], match[2])
    elif match := _COMPARED_TO.search(text[max(0, name.start() - 40) : name.start()]):
        yield from _old_comparison(_MIRRORED.get(match[2], match[2]), match[1])


def _old_comparison(sign: str, digits: str) -> Iterator[str]:
    number = int(re.sub(r"\D", "", digits)[:9])
    # "At least 9000" and "below 9000" mean the same under both encodings.
    harmless = number == 9000 and re.fullmatch(r">=|<|\w*(GREATER_EQUAL|LESS)|-ge|-lt", sign)
    if 9000 <= number < 10000 and not harmless:
        meant = f"9.{number // 100 % 10}.{number % 100}"
        yield f"compares the version with {number}, but cuDNN {meant} is {number + 81000}"


def _handles_both(lines: Sequence[Line], index: int) -> bool:
    """Whether a line is one arm of a choice between the two encodings."""
    before = " ".join(each.text[:400] for each in lines[max(0, index - _NEARBY) : index + 1])
    after = " ".join(each.text[:400] for each in lines[index + 1 : index + _NEARBY])
    choices = re.findall(r"\b(?:el|else)?if\b[^;{]*|[^;{]*\?", before)
    knows_new = re.search(r"[*/%]\s*10[_']?000\b|\b10[_']?000\s*\*", before + after)
    return bool(knows_new) and any(map(_TESTS_ERA.search, choices))


def source_encoding(source: Source, guards: Guards, version: int) -> Iterator[Problem]:
    """`version` is the release's CUDNN_VERSION."""
    lines = list(guards.live_lines(source))
    for branch in source.branches:
        if guards.is_live(source, branch.parent) and not (branch.never and branch.previous):
            lines.append(Line(branch.line, branch.condition, branch.parent))
            # The project's macros may hide either side of a comparison.
            for each in guards.verdict(source, branch).comparisons:
                yield from ((branch.line, message) for message in _compared(each, version))
    yield from old_arithmetic(sorted(lines, key=lambda line: line.number))


def _compared(comparison: Comparison, version: int) -> Iterator[str]:
    left, sign, right = comparison
    if left == version:
        yield from _old_comparison(sign, str(right))
    elif right == version:
        yield from _old_comparison(_MIRRORED.get(sign, sign), str(left))
