"""The rule `version-check`: the project's own tests of the version, where they stop the build."""

import re
from collections.abc import Iterator

from cudnn_matrix.analysis.source import Branch, Line, Source, arguments_at
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.choices import USES_CUDNN, Choices
from cudnn_matrix.scan.expression import COMPARISONS, DEFINED
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.problem import Problem
from cudnn_matrix.sdk.model import dotted

RULE = "version-check"

_ASSERTION = re.compile(r"\b(?:static_assert|_Static_assert)\s*\(")
# This asks whether cudnn.h was included, and not which one.
_IS_INCLUDED = re.compile(r"!?\s*defined\W+CUDNN_(VERSION|MAJOR|MINOR|PATCHLEVEL|\w*H_?)\W*")
_STOPS = {
    "cmake": r"(?i:message)\s*\(\s*(?:FATAL|SEND)_ERROR",
    "meson": r"\berror\s*\(",
    "make": r"\$\(error\b",
    "shell": r"(?m:^|;|\bthen|\belse)[ \t]*(?:exit +[1-9]|AC_MSG_ERROR\b)",
    "python": r"\braise\b|\b(?:exit|fail)\((?!0?\))",
}
# Other Python refuses a feature at run time, and often has another to offer.
_BUILDS = re.compile(r"(setup|configure|conanfile)\.py|.*\.bzl")


def source_refusals(source: Source, guards: Guards, api: Api) -> Iterator[Problem]:
    def problem(line: Line, what: str, sure: bool) -> Problem:
        message = f"cuDNN {dotted(api.version)} {'trips' if sure else 'may trip'} this {what}"
        return Problem(line.number, RULE, message, sure=sure, quoted=True)

    stops = [(line, "#error") for line in source.errors if guards.is_live(source, line.branch)]
    for line in _assertions(source, guards):
        verdict = guards.evaluate_constant(source, line)
        if verdict.value == 0 and verdict.versioned:
            yield problem(line, "static_assert", True)
        elif verdict.value == 0:
            stops.append((line, "static_assert"))
    for line, what in stops:
        if line.branch and (sure := _chosen(source, line.branch, guards)) is not None:
            yield problem(line, what, sure)


def _assertions(source: Source, guards: Guards) -> Iterator[Line]:
    if not _ASSERTION.search(source.code):
        return
    lines = [line for line in guards.live_lines(source) if not line.text.lstrip().startswith("#")]
    for index, line in enumerate(lines):
        for number, match in line.matches(_ASSERTION):
            rest = [each.text for each in lines[index + 1 : index + 20]]
            arguments = arguments_at(" ".join([line.text[match.end() :][:2000], *rest]), 0)
            if arguments:
                yield Line(number, arguments[0].replace('""', "1"), line.branch)


def _chosen(source: Source, branch: Branch, guards: Guards) -> bool | None:
    """True if the release leads into a live branch, False if it may, None if it has no say."""
    own_test = branch.condition != "1"
    tested = branch if own_test else branch.previous
    if not tested or _IS_INCLUDED.fullmatch(tested.condition):
        return None
    switches = filter(USES_CUDNN.fullmatch, re.findall(r"\w+", tested.condition))
    assumed = {each: 1 for name in switches for each in (name, DEFINED + name)}
    verdict = guards.evaluate_branch(source, tested, assumed)
    if not verdict.versioned:
        return None
    if isinstance(verdict.value, int):
        return True if bool(verdict.value) == own_test else None
    leads_here = (COMPARISONS[sign](a, b) == own_test for a, sign, b in verdict.comparisons)
    return False if any(leads_here) else None


def script_refusals(choices: Choices, api: Api) -> Iterator[Problem]:
    script = choices.script
    builds = script.language != "python" or _BUILDS.fullmatch(script.path.name)
    if builds and script.language in _STOPS:
        for stop in re.finditer(_STOPS[script.language], script.expressions):
            reach = choices.at(stop.end())
            if reach.chosen:
                message = f"the script {'may stop' if reach.unsure else 'stops'} here"
                message += f" on cuDNN {dotted(api.version)}"
                line = script.line_at(stop.start())
                yield Problem(line, RULE, message, sure=not reach.unsure, quoted=True)
