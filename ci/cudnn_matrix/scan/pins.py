"""The rule `version-pin`: the places that ask for another release of cuDNN."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.choices import Choices
from cudnn_matrix.scan.problem import Problem
from cudnn_matrix.scan.scripts import CONTAINER_FILE, Script
from cudnn_matrix.scan.specs import Pin, pins_in
from cudnn_matrix.sdk.model import dotted

# A file such as Dockerfile.cuda11, which is meant to have siblings.
_VARIANT = re.compile(r"cu(dnn|da)?[-_]?\d")
_FIND_PACKAGE = re.compile(
    r"find_package\s*\(\s*cudnn\s+(\d[\d.]*?)(?:\.\.\.(<)?(\d[\d.]*))?(\s+EXACT)?[\s)]", re.I
)


def script_pins(choices: Choices, in_test: bool) -> Iterator[Pin]:
    script = choices.script
    is_python = script.language == "python"
    for offset, pin in _in_python(script) if is_python else _in_commands(script):
        reach = choices.at(offset)
        if not reach.dead:
            sure = pin.sure and not (reach.unsure or in_test)
            yield pin._replace(line=script.line_at(offset), sure=sure)


def _in_python(script: Script) -> Iterator[tuple[int, Pin]]:
    """A string counts if it is a requirement, an image, an address or a command, and no more."""
    for offset, text in script.strings():
        is_whole = " " not in text or re.match(r"\s*(\S*pip\d?|apt\S*|conda) .*install", text)
        for start, pin in pins_in(text):
            rest = text[start + len(pin.written) :]
            if pin.kind != "variable" and (is_whole or (not start and re.match(r" *(;|$)", rest))):
                yield offset + start, pin


def _in_commands(script: Script) -> Iterator[tuple[int, Pin]]:
    for offset, row in script.rows():
        yield from ((offset + start, pin) for start, pin in pins_in(row))
    for match in _FIND_PACKAGE.finditer(script.commands):
        low, is_open, high, exact = match.groups()
        spec = f"=={low}.*" if exact else f">={low}"
        spec += f",<{'' if is_open else '='}{high}" if high else ""
        written = " ".join(match[0].rstrip(")").split()) + ")"
        # Many find modules ignore a mere minimum.
        yield match.start(), Pin(written, "cmake", spec, sure=bool(exact or high))


def pin_problems(
    pins: Mapping[Path, Sequence[Pin]], root: Path, api: Api
) -> Iterator[tuple[Path, Problem]]:
    agreeing = {path: [p for p in found if p.admits(api.version)] for path, found in pins.items()}
    for path, found in pins.items():
        is_variant = any(agreeing.values()) and _VARIANT.search(str(path.relative_to(root)).lower())
        kinds = {each.kind for each in agreeing[path]}
        has_choice = any(not each.sure and each.kind != "cmake" for each in agreeing[path])
        for pin in found:
            # A list of several releases is ready for this one, but an image may be half updated.
            has_both = pin.kind in kinds or has_choice
            if pin.admits(api.version) or (has_both and not CONTAINER_FILE.fullmatch(path.name)):
                continue
            message = f"{pin.written} rules out cuDNN {dotted(api.version)}"
            sure = pin.sure and not (has_both or is_variant or pin.is_of(api.version[0]))
            yield path, Problem(pin.line, "version-pin", message, pin.written, sure)
