"""A Python environment, read from its files: none of its packages is imported."""

import csv
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudnn_matrix.doctor.loader import real
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import run

CUDNN_WHEEL = re.compile(r"nvidia-cudnn(?:-jit)?-cu(\d+)")
CUDNN_FOLDER = "nvidia/cudnn/lib"

# What it prints follows whatever a .pth file has printed.
_ASK = """
import sys
# The working folder is not searched, lest a json.py of the user's be run.
sys.path = [each for each in sys.path if each]
import json, sysconfig
print("\\n" + json.dumps([sys.path, sysconfig.get_path("purelib"), sys.version_info[:3]]))
"""


@dataclass(frozen=True)
class Recorded:
    """A file as its wheel had it."""

    digest: str
    size: str


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    version: str
    requires: tuple[Requirement, ...]
    extras: tuple[str, ...]
    info: Path

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def site(self) -> Path:
        return self.info.parent

    @property
    def installer(self) -> str:
        return text_of(self.info / "INSTALLER").strip()

    @cached_property
    def libraries(self) -> dict[Path, Recorded]:
        return {self.site / row[0]: Recorded(*row[1:]) for row in self._record(".so")}

    def sources(self) -> Iterator[str]:
        """Its Python code, with that of any package which shares a folder with its libraries."""
        files = {self.site / row[0] for row in self._record(".py") if row[0].endswith(".py")}
        tops = {row[0].partition("/")[0] for row in self._record(".so")} - {"", ".."}
        files.update(file for top in tops for file in (self.site / top).rglob("*.py"))
        return map(text_of, files)

    def _record(self, part: str) -> Iterator[list[str]]:
        lines = (line for line in text_of(self.info / "RECORD").splitlines() if part in line)
        return (row for row in csv.reader(lines) if len(row) == 3)


@dataclass(frozen=True)
class Environment:
    python: str
    version: tuple[int, ...]
    search_path: list[Path]
    purelib: Path

    @classmethod
    def of(cls, python: str) -> "Environment":
        try:
            answer = run([python, "-c", _ASK]).strip().rpartition("\n")[2]
            folders, purelib, version = json.loads(answer)
        except ValueError as error:
            raise CannotRunError(f"{python} is not a Python interpreter") from error
        search_path = list(dict.fromkeys(map(real, folders)))
        return cls(python, tuple(version), search_path, real(purelib))

    @cached_property
    def installed(self) -> list[Package]:
        """Those that an earlier folder of the search path hides are among them."""
        return [each for site in self.search_path for each in packages_in(site)]

    @cached_property
    def packages(self) -> dict[str, Package]:
        return {each.name: each for each in reversed(self.installed)}

    @cached_property
    def cudnn_wheels(self) -> list[Package]:
        return [each for each in self.installed if CUDNN_WHEEL.fullmatch(each.name)]

    def wheels_of(self, folder: Path) -> list[Package]:
        """NVIDIA's wheels that unpack into a folder, which may be another environment's."""
        if own := [each for each in self.cudnn_wheels if real(each.site / CUDNN_FOLDER) == folder]:
            return own
        return packages_in(folder.parents[2], "nvidia_cudnn") if folder.match(CUDNN_FOLDER) else []

    @cached_property
    def cudnn_folders(self) -> list[Path]:
        # Older wheels of PyTorch bundle their own copy.
        return [real(s / each) for s in self.search_path for each in (CUDNN_FOLDER, "torch/lib")]

    @cached_property
    def cuda_libraries(self) -> list[Path]:
        """The libraries of NVIDIA's wheels, and the copies that PyTorch bundles."""
        patterns = ("nvidia/*/lib/*.so*", "torch/lib/libcu*.so*")
        return [f for site in self.search_path for p in patterns for f in sorted(site.glob(p))]

    def sites(self) -> list[Path]:
        """The folders that packages are installed in, less the standard library."""
        added = {real(each) for each in os.environ.get("PYTHONPATH", "").split(":") if each}
        return [s for s in self.search_path if s.name.endswith("-packages") or s in added]


def text_of(file: Path) -> str:
    """A file that cannot be read is empty: a damaged install is what is being looked for."""
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def packages_in(site: Path, prefix: str = "") -> list[Package]:
    infos = sorted(site.glob(f"{prefix}*.dist-info"))
    return [package for info in infos if (package := _read_package(info))]


def _read_package(info: Path) -> Package | None:
    fields, _ = parse_email(text_of(info / "METADATA").partition("\n\n")[0])
    if "name" not in fields or "version" not in fields:
        return None
    requires = []
    for line in fields.get("requires_dist", ()):
        with suppress(InvalidRequirement):
            requires.append(Requirement(line))
    extras = tuple(fields.get("provides_extra", ()))
    name = canonicalize_name(fields["name"])
    return Package(name, fields["version"], tuple(requires), extras, info)
