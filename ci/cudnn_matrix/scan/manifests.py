"""Finds pins in the files that hold data: requirements, locks, environments and workflows."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

import yaml

from cudnn_matrix.scan.scripts import Script
from cudnn_matrix.scan.specs import PACKAGE, VARIABLE, Pin, pins_in, specifier

# The first that matches a file's name decides.
_FORMATS = {
    "yaml": r".*\.ya?ml|(pixi|conda-?)\.?lock",
    "toml": r"(pyproject|pixi|pylock.*|hatch|uv)\.toml|Pipfile|(poetry|uv|pdm)\.lock",
    "json": r"Pipfile\.lock|vcpkg\.json|conan\.lock|\.?devcontainer\.json",
    "lines": r".*(req|constraint|conda|spec|env|lock|freeze|deps|packages|gpu|cuda|pip)"
    r".*\.(txt|in|lock)|conanfile\.txt|setup\.cfg|tox\.ini|\.env",
}
_FORMAT = re.compile("|".join(f"(?P<{name}>{files})" for name, files in _FORMATS.items()))
_PROSE = re.compile(r"name|title|description|summary|about|label|placeholder|message|body|help|if")
_COMMAND = re.compile(r"run|bash|commands?|install|(before_|after_)?script")
# An image of the project's own registry, which has no tag.
_IMAGE = re.compile(r"[\w./-]*cuda[\w.-]*-cudnn(\d)(?:-[\w.-]*)?")


class _Text(str):
    """A scalar of YAML, which knows the line on which its text begins."""

    line = 0


class _Loader(yaml.BaseLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> _Text:
        text = _Text(node.value)
        text.line = node.start_mark.line + 1 + (getattr(node, "style", "") in ("|", ">"))
        return text


def manifest_format(path: Path) -> str | None:
    if match := _FORMAT.fullmatch(path.name):
        return None if path.parent.name.endswith((".egg-info", "_TEMPLATE")) else match.lastgroup
    return (
        "lines" if path.parent.name == "requirements" and path.suffix in (".txt", ".in") else None
    )


def read_manifest(path: Path, text: str) -> tuple[list[Pin], Script]:
    """Its pins, and the shell's commands within it, each at its line."""
    walk = _Walk()
    pins = _pins(path, text, walk)
    rows = [""] * (text.count("\n") + 1)
    for command in walk.commands:
        for number, row in zip(
            range(command.line - 1, len(rows)), command.split("\n"), strict=False
        ):
            rows[number] = f"{rows[number]} {row}"
    return pins, Script(path, "\n".join(rows), "shell")


def _pins(path: Path, text: str, walk: "_Walk") -> list[Pin]:
    try:
        match manifest_format(path):
            case "yaml":
                data: object = list(yaml.load_all(text, _Loader))
            case "toml":
                data = tomllib.loads(text)
            case "json":
                data = json.loads(text)
            case _:
                return list(_in_text(text, 1))
        pins = list(walk.pins(data, ""))
    except (yaml.YAMLError, ValueError, RecursionError):
        # Templates, such as conda's recipes, are not valid yet, and JSON may have comments.
        return list(_in_text(re.sub(r"(?m)^[ \t]*//.*", "", text), 1))
    code = Script(path, text, "shell").code
    return [pin if pin.line else pin._replace(line=_line_of(pin, code)) for pin in pins]


def _in_text(text: str, first_line: int) -> Iterator[Pin]:
    if "cudnn" not in text.lower():
        return
    script = Script(Path(), text, "shell")
    for offset, row in script.rows():
        key = re.match(r"[\s-]*(\w+)\s*[:=]\s", row)
        if not (key and _PROSE.fullmatch(key[1])):
            line = first_line and first_line + script.line_at(offset) - 1
            yield from (pin._replace(line=line) for _, pin in pins_in(row.lstrip("- \t").rstrip()))


def _line_of(pin: Pin, code: str) -> int:
    """The libraries for TOML and JSON keep no positions."""
    offset = 0
    for piece in pin.written.split():
        offset = max(offset, code.find(piece, offset))
    return code.count("\n", 0, offset) + 1


class _Walk:
    def __init__(self) -> None:
        self.commands: list[_Text] = []
        # YAML's aliases may name one list a great many times.
        self._seen: set[int] = set()

    def pins(self, data: object, key: str) -> Iterator[Pin]:
        if id(data) in self._seen:
            return
        if isinstance(data, _Text) and _COMMAND.fullmatch(key):
            self.commands.append(data)
        elif isinstance(data, str):
            yield from _in_value(key, data)
        elif isinstance(data, list):
            self._seen.add(id(data))
            for each in data:
                yield from self.pins(each, key)
        elif isinstance(data, dict):
            self._seen.add(id(data))
            name = str(data.get("name", key))
            version = data.get("version", data.get("specifier"))
            if PACKAGE.fullmatch(name) and isinstance(version, str):
                yield from _in_value(name, version)
                return
            for inner, value in data.items():
                if not (_PROSE.fullmatch(inner) and isinstance(value, str)):
                    yield from self.pins(value, inner)


def _in_value(key: str, value: str) -> Iterator[Pin]:
    line = getattr(value, "line", 0)
    is_package = PACKAGE.fullmatch(key)
    if (is_package or VARIABLE.fullmatch(key)) and (spec := specifier(value)):
        yield Pin(f"{key} {value}", "package" if is_package else "variable", spec, line)
    elif "image" in key and (image := _IMAGE.fullmatch(value)):
        yield Pin(str(value), "image", f"=={image[1]}.*", line)
    else:
        yield from _in_text(value, line)
