"""Finds the function, lambda or macro that a call names, so that a value can be followed in."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cudnn_matrix.analysis.findings import shown
from cudnn_matrix.analysis.includes import Tree
from cudnn_matrix.analysis.source import Line, Source, arguments_at
from cudnn_matrix.scan.guards import Guards
from cudnn_matrix.scan.scripts import Script, language

# What lies further into a function is not read.
_MAX_LINES = 60
_OPENS_BODY = re.compile(r"\)[\s\w]*(?:->[\s\w:<>,*&]*)?\{")


@dataclass(frozen=True)
class Helper:
    path: Path
    shown: str
    parameters: Sequence[str]
    body: Sequence[Line]


class Helpers:
    def __init__(self, tree: Tree, scripts: Mapping[Path, str], guards: Guards) -> None:
        self._tree, self._guards = tree, guards
        self._python = {path: text for path, text in scripts.items() if language(path) == "python"}
        self._in_file, self._anywhere = cache(self._defined_in), cache(self._defined_anywhere)

    def named(self, name: str, caller: Path) -> Sequence[Helper]:
        """The caller's own, or else all in its language."""
        return self._in_file(caller, name) or self._anywhere(name, caller in self._python)

    def first_arguments(self, name: str) -> set[str]:
        """What follows `name(` throughout the C++ files."""
        call = re.compile(rf"{name}\(\s*(\w*)")
        return {each for source in self._tree.own for each in call.findall(source.code)}

    def _defined_anywhere(self, name: str, in_python: bool) -> list[Helper]:
        if in_python:
            paths = [path for path, text in self._python.items() if f"def {name}(" in text]
        else:
            paths = [source.path for source in self._tree.own if name in source.code]
        # So common a name says nothing about which one is meant.
        return [each for path in paths[:20] if not paths[20:] for each in self._in_file(path, name)]

    def _defined_in(self, path: Path, name: str) -> list[Helper]:
        if path in self._python:
            found = _in_python(Script(path, self._python[path]).expression_lines(), name)
        elif path in self._tree.sources:
            found = self._in_source(self._tree.sources[path], name)
        else:
            return []
        return [Helper(path, shown(path, self._tree.root), *each) for each in found]

    def _in_source(self, source: Source, name: str) -> Iterator[tuple[list[str], list[Line]]]:
        for macro in source.macros:
            if (
                macro.name == name
                and macro.parameters
                and self._guards.is_live(source, macro.branch)
            ):
                yield list(macro.parameters), [Line(macro.line, macro.body or "", macro.branch)]
        head = re.compile(rf"\b{name}\s*(?:=\s*\[[^\]]*\]\s*)?\(")
        lines = list(self._guards.live_lines(source)) if name in source.code else []
        for index, line in enumerate(lines):
            if match := head.search(line.text):
                block = lines[index : index + _MAX_LINES]
                text = "\n".join(each.text for each in block)
                parameters = arguments_at(text, match.end())
                opening = _OPENS_BODY.match(text, match.end() + len(",".join(parameters)))
                if opening:
                    names = [
                        re.findall(r"\w+", "_ " + each.split("=")[0])[-1] for each in parameters
                    ]
                    end = _end_of_body(text, opening.end())
                    yield names, _lines_of(block, text, opening.end(), end)


def _end_of_body(text: str, start: int) -> int:
    depth = 1
    for brace in re.finditer("[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return start + brace.start()
    return len(text)


def _in_python(lines: Sequence[Line], name: str) -> Iterator[tuple[list[str], list[Line]]]:
    head = re.compile(
        rf"([ \t]*)(?:c?p?def {name}\(([^()]*)\)[^:]*|{name} *= *lambda ([^:]*)):"
        r"(.*(?:\n\1[ \t].*)*)"
    )
    for index, line in enumerate(lines):
        block = lines[index : index + _MAX_LINES] if name in line.text else ()
        if match := head.match("\n".join(each.text for each in block)):
            names = re.findall(r"(?:^|,)\s*(\w+)", match[2] or match[3] or "")
            parameters = [each for each in names if each not in ("self", "cls")]
            yield parameters, _lines_of(block, match.string, *match.span(4))


def _lines_of(block: Sequence[Line], text: str, start: int, end: int) -> list[Line]:
    """A stretch of `text`, which is the block's lines joined."""
    rows = zip(block[text.count("\n", 0, start) :], text[start:end].split("\n"), strict=False)
    return [Line(line.number, row, line.branch) for line, row in rows]
