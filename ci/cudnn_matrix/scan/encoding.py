"""The rule `version-encoding`.

Up to 8, cuDNN's version number counts the major as 1,000. From 9 it counts it as 10,000.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudnn_matrix.analysis.source import Line, Source, arguments_at
from cudnn_matrix.scan.choices import Choices
from cudnn_matrix.scan.expression import Comparison
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.helpers import Helpers
from cudnn_matrix.scan.problem import Problem
from cudnn_matrix.scan.scripts import Script
from cudnn_matrix.scan.variables import Variables

RULE = "version-encoding"

# What may follow or precede a name and leave its value the same: calls, casts, CMake's braces.
_AFTER = r"""(?:\(\s*\)|[\s)}"])*+"""
_SIGN = r"[<>=!]=|[<>]|(?:VERSION_)?(?:LESS|GREATER)(?:_EQUAL)?|(?:VERSION_|STR)?EQUAL|-[gl][et]"
_NUMBER = r"(\d[\d_']*+)[uUlL]*+(?![\w.])"
_DIVIDED = re.compile(rf"{_AFTER}(?://?|%|,(?= ?1000\)))\s*+1[_']?000(?:\.0?)?[uUlL]*+(?![\w'])")
# It takes cuDNN 9 for 90, which is newer than 8 all the same.
_ASKS_FOR_OLD_MAJOR = re.compile(
    rf"{_AFTER}//?\s*1000[\s)]*(?:(?:[<>=!]=|[<>])\s*[1-8]|(?:>=|<)\s*9)\b"
)
_COMPARED = re.compile(rf"""{_AFTER}({_SIGN})[\s("]*+{_NUMBER}""")
_COMPARED_TO = re.compile(rf"""\b{_NUMBER}[\s)"]*+({_SIGN})[\s("${{]*+$""")
_COMPOSED = re.compile(
    rf"major\w{{0,40}}+{_AFTER}\*\s*1000\b|\b1000\s*\*[\s(${{]*+\w*major"
    r"|\*\s*1000[\s)]*+\+[\w\s()]{1,40}\*\s*100\b",
    re.I,
)
_TESTS_ERA = re.compile(r"[<>]=?\s*(?:[89]|9000|10000|90000)\b|(?:LESS|GREATER)\w* \"?[89]0*\b")
_COMPARING_MACRO = re.compile(r"\s*#\s*define\s+(\w+)\(\s*(\w+)[^)]*\)[\s(]*CUDNN_VERSION\s*[<>]")
_CALL = re.compile(r"\b(\w+)(?:<\w+>)?\(")
_KEEPS_VALUE = ("if", "while", "int", "size_t", "static_cast", "str", "print", "max", "min")
# An argument that is the marked name, with no more than a keyword and a cast.
_GIVEN = re.compile(
    r"\s*(?:(\w+)\s*=\s*)?(?:(?:static_cast<[\w: ]+>|int|size_t)?\((?:[\w: ]+\))?\s*)?"
    r"(?:::)?\0[\s()]*"
)
# How many calls deep a value is followed.
_MAX_CALLS = 3
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
# How many lines away the branch for the new encoding may stand.
_NEARBY = 12

_NEW_ENCODING = "from cuDNN 9, the version is major * 10000 + minor * 100 + patch"


def reads_old_header(script: Script, in_test: bool) -> Iterator[Problem]:
    """A script that searches cudnn.h for the version, and knows no other header."""
    code = script.code
    macro = re.search(r"CUDNN_(MAJOR|MINOR|PATCHLEVEL)\b|define\W+CUDNN_VERSION", code)
    reads = re.search(r"(?i:file)\s*\(\s*(READ|STRINGS)|\b(grep|awk|sed|open|read_text)\b", code)
    if not (macro and reads) or re.search(r"cudnn_version\S{0,12}\.h|cudnn\*|_version\.h", code):
        return
    places = [m.start() for m in re.finditer(r"(?<!include <)\bcudnn\\?\.h\b", code)]
    if places:
        nearest = min(places, key=lambda place: abs(place - macro.start()))
        message = "looks for the version in cudnn.h alone; from cuDNN 8 it is in cudnn_version.h"
        yield Problem(script.line_at(nearest), RULE, message, sure=not in_test)


def _old_arithmetic(
    lines: Sequence[Line], path: Path, variables: Variables, helpers: Helpers, depth: int = 0
) -> Iterator[Problem]:
    """In any of the languages: `version / 1000`, `major * 1000` and `version >= 9100`."""
    for index, line in enumerate(lines):
        found = []
        for number, name in variables.uses(line):
            found += [(number, each) for each in _misuses(line.text, name)]
            if depth < _MAX_CALLS and (call := _call_around(lines, index, name)):
                found += [
                    (number, each) for each in _in_helper(*call, name[0], path, helpers, depth)
                ]
        if not depth and "cudnn" in line.text.lower():
            composed = f"counts the major as 1000; {_NEW_ENCODING}"
            found += [(number, composed) for number, _ in line.matches(_COMPOSED)]
        if found and not _handles_both(lines, index):
            sure = not _is_asked_of_old_releases(line, helpers)
            yield from (Problem(number, RULE, message, sure=sure) for number, message in found)


def _is_asked_of_old_releases(line: Line, helpers: Helpers) -> bool:
    """A macro such as AT_LEAST(major, minor) is right until somebody gives it a 9."""
    macro = _COMPARING_MACRO.match(line.text)
    majors = helpers.first_arguments(macro[1]) - {macro[2]} if macro else None
    return bool(majors and majors <= set("12345678"))


def _call_around(
    lines: Sequence[Line], index: int, name: re.Match[str]
) -> tuple[str, int | str] | None:
    """The function that is given the name's very value, and the position or the keyword."""
    line = lines[index].text
    before = " ".join(each.text[-200:] for each in lines[max(0, index - 3) : index])
    before += " " + line[max(0, name.start() - 200) : name.start()]
    after = " ".join(
        [line[name.end() :][:400], *(e.text[:400] for e in lines[index + 1 : index + 4])]
    )
    for call in reversed(list(_CALL.finditer(before))):
        for position, text in enumerate(arguments_at(f"{before}\0{after}", call.end())):
            if (given := _GIVEN.fullmatch(text)) and call[1] not in _KEEPS_VALUE:
                return call[1], given[1] or position
    return None


def _in_helper(
    function: str, which: int | str, argument: str, caller: Path, helpers: Helpers, depth: int
) -> Iterator[str]:
    """Where several have the name, all must be at fault."""
    faults = []
    for helper in helpers.named(function, caller):
        for position, parameter in enumerate(helper.parameters):
            if which in (position, parameter):
                variables = Variables(parameter)
                inner = _old_arithmetic(helper.body, helper.path, variables, helpers, depth + 1)
                faults.append((helper, next(inner, None)))
    if faults and all(problem for _, problem in faults) and (problem := faults[0][1]):
        place = f"{faults[0][0].shown}:{problem.line}"
        yield f"passes {argument} to {function} ({place}), which {problem.message}"


def _misuses(text: str, name: re.Match[str]) -> Iterator[str]:
    if _DIVIDED.match(text, name.end()) and not _ASKS_FOR_OLD_MAJOR.match(text, name.end()):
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


def script_encoding(choices: Choices, helpers: Helpers) -> Iterator[Problem]:
    lines = [each for each in choices.script.expression_lines() if not choices.of(each.branch).dead]
    return _old_arithmetic(lines, choices.script.path, Variables(), helpers)


def source_encoding(
    source: Source, guards: Guards, helpers: Helpers, version: int
) -> Iterator[Problem]:
    """`version` is the release's CUDNN_VERSION."""
    lines = list(guards.live_lines(source))
    for branch in source.branches:
        if guards.is_live(source, branch.parent) and not (branch.never and branch.previous):
            lines.append(Line(branch.line, branch.condition, branch.parent))
            # The project's macros may hide either side of a comparison.
            for each in guards.verdict(source, branch).comparisons:
                yield from (
                    Problem(branch.line, RULE, message) for message in _compared(each, version)
                )
    lines.sort(key=lambda line: line.number)
    yield from _old_arithmetic(lines, source.path, Variables(), helpers)


def _compared(comparison: Comparison, version: int) -> Iterator[str]:
    left, sign, right = comparison
    if left == version:
        yield from _old_comparison(sign, str(right))
    elif right == version:
        yield from _old_comparison(_MIRRORED.get(sign, sign), str(left))
