"""What a package, a library or a program needs of cuDNN, and how it looks for it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from cudnn_matrix.doctor.environment import Package
from cudnn_matrix.doctor.loader import Place
from cudnn_matrix.doctor.requirements import Pin
from cudnn_matrix.sdk.model import Version, dotted

UNVERSIONED = "libcudnn.so"


class Use(Enum):
    """Whether it is an error to have no cuDNN."""

    ALWAYS = auto()
    # Its one wheel serves those who have no GPU as well.
    ON_GPU = auto()
    OPTIONAL = auto()


class When(Enum):
    FIRST = auto()
    IF_NOT_FOUND = auto()
    ON_REQUEST = auto()


@dataclass(frozen=True)
class Preload:
    """Libraries that Python code opens by path, which then serve whoever asks for their names."""

    files: tuple[Path, ...]
    when: When = When.FIRST
    # What opens them: with ON_REQUEST, a statement that the user must write.
    cause: str = ""
    # Whether they are those of whatever wheels of NVIDIA's are installed.
    of_wheels: bool = True


@dataclass(frozen=True)
class Need:
    """One file's need of cuDNN."""

    file: Path
    # What it asks the loader for, in turn.
    names: tuple[str, ...]
    linked: bool = False
    # The RPATHs of the files that load it, which unlike a RUNPATH serve it too.
    inherited: tuple[Place, ...] = ()
    # The renamed front library that its wheel holds.
    vendored: Path | None = None


@dataclass(frozen=True, eq=False)
class Consumer:
    name: str
    # It works if one of them is met, since a library that is loaded serves the whole process.
    needs: tuple[Need, ...]
    package: Package | None = None
    # The major, or the major and minor, that it was built on.
    built_on: Version = ()
    cuda: int | None = None
    pin: Pin | None = None
    preload: Preload | None = None
    use: Use = Use.ALWAYS
    # Another way out, for when no cuDNN suits both it and another package.
    advice: str = ""

    @property
    def majors(self) -> list[int]:
        named = (major_in(name) for need in self.needs for name in need.names)
        return sorted(set(filter(None, named)) or self.built_on[:1])

    @property
    def binding_pin(self) -> Pin | None:
        return self.pin if self.pin and self.pin.binding else None

    @property
    def wants(self) -> str:
        if self.binding_pin:
            return str(self.binding_pin)
        if any(self.built_on[1:]):
            return f"cuDNN {dotted(self.built_on)} or a later {self.built_on[0]}.x"
        return f"cuDNN {' or '.join(map(str, self.majors))}".strip()

    def accepts(self, major: int, version: Version | None) -> bool:
        """A later minor of the same major is compatible."""
        if self.majors and major not in self.majors:
            return False
        return not version or self.built_on[:1] != (major,) or version[:2] >= self.built_on


def major_in(name: str) -> int | None:
    match = re.search(r"\.so\.(\d+)", name)
    return int(match[1]) if match else None
