"""What a release of cuDNN declares, read from its headers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.analysis.includes import read_text
from cudnn_matrix.analysis.source import Macro, Source
from cudnn_matrix.sdk.model import Version
from cudnn_matrix.system.errors import CannotRunError

NAME = re.compile(r"\b(?:cudnn[A-Z]|CUDNN_)\w+")

_MARK = r"CUDNN_DEPRECATED(?:_ENUM)?\b"
_DEPRECATED = re.compile(rf"{_MARK}[\w\s*]*?\b(cudnn\w+)\s*\(|\b(\w+)\s+{_MARK}\s*[;=,}}]")
_RENAMED = re.compile(rf"(\w+)\s+{_MARK}\s*=\s*(CUDNN_\w+)")
_HOUSEKEEPING = re.compile(r"CUDNN_(\w*H_|DEPRECATED(_ENUM)?|WARN_DEPRECATED)")
_ENUM = re.compile(r"\benum\b[\w\s]*\{([^{}]*)\}")
_ENUMERATOR = re.compile(rf"(CUDNN_\w+)(?:\s+{_MARK})?\s*(?:=\s*(\w+)\s*)?(?:,|$)")
_PARTS = ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL")


@dataclass(frozen=True)
class Api:
    version: Version
    # Functions, types, enumerators and macros.
    names: frozenset[str]
    deprecated: frozenset[str]
    renamed: Mapping[str, str]
    macros: Mapping[str, Macro]
    # For each enumerator: all those of its enum, with their values.
    enums: Mapping[str, Mapping[str, int]]

    @property
    def number(self) -> int:
        """What CUDNN_VERSION and cudnnGetVersion() give."""
        major, minor, patch = self.version
        return major * (10000 if major >= 9 else 1000) + minor * 100 + patch


def read_api(include_dir: Path) -> Api:
    paths = sorted(include_dir.glob("cudnn*.h"))
    if (include_dir / "cudnn.h").exists():
        # Distributions keep other majors' headers beside the chosen one's.
        paths = [path for path in paths if not re.search(r"_v\d+$", path.stem)]
    paths = [path for path in paths if not path.name.startswith("cudnn_frontend")]
    sources = [Source.parse(path, read_text(path)) for path in paths]
    macros = {macro.name: macro for source in sources for macro in source.macros}
    parts = [(macros[name].body or "") if name in macros else "" for name in _PARTS]
    if not all(map(str.isdigit, parts)):
        raise CannotRunError(f"the headers in {include_dir} do not define {', '.join(_PARTS)}")
    code = "\n".join(line.text for source in sources for line in source.lines())
    return Api(
        tuple(map(int, parts)),
        frozenset(name for name in NAME.findall(code) if not _HOUSEKEEPING.fullmatch(name)),
        frozenset(function or other for function, other in _DEPRECATED.findall(code)),
        dict(_RENAMED.findall(code)),
        macros,
        {name: enum for enum in map(_enum, _ENUM.findall(code)) for name in enum},
    )


def _enum(body: str) -> dict[str, int]:
    values: dict[str, int] = {}
    value = -1
    for name, written in _ENUMERATOR.findall(body):
        value = int(written) if written.isdigit() else values.get(written, value + 1)
        values[name] = value
    return values
