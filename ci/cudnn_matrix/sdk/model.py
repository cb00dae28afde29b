"""What the registries offer and the store keeps."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

Version = tuple[int, ...]

OLDEST_CUDNN: Version = (7, 6)


def parse_version(text: str) -> Version | None:
    return tuple(map(int, text.split("."))) if re.fullmatch(r"\d+(\.\d+)*", text, re.A) else None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


class Package(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One archive. `file` is a conda package's path within its channel."""

    registry: Literal["pypi", "conda-forge"]
    name: str
    version: str
    file: str = ""
    sha256: str = ""
    size: int = 0


class Release(msgspec.Struct, frozen=True):
    """A release of cuDNN, as built for one major version of CUDA."""

    version: Version
    cuda: int

    @property
    def entry(self) -> str:
        """Its name in the store and in the lock."""
        return f"cudnn-{dotted(self.version)}-cuda{self.cuda}"

    @classmethod
    def of_entry(cls, entry: str) -> "Release | None":
        match = re.fullmatch(r"cudnn-(.+)-cuda(\d+)", entry)
        version = parse_version(match[1]) if match else None
        return cls(version, int(match[2])) if match and version else None


def best_match(wanted: Version, releases: Iterable[Release]) -> Release | None:
    """The newest release that begins with `wanted`, for CUDA 12 if there is such a build.

    CUDA 12 spans the most releases and GPUs, so that most lanes share one toolchain.
    """
    matches = [each for each in releases if each.version[: len(wanted)] == wanted]
    return max(matches, key=lambda each: (each.version, each.cuda == 12, each.cuda), default=None)


def nearest(wanted: Version, releases: Iterable[Release]) -> list[str]:
    """Up to two releases on either side of `wanted`."""
    versions = sorted({each.version[: max(3, len(wanted))] for each in releases})
    below = [each for each in versions if each < wanted]
    return [dotted(each) for each in below[-2:] + versions[len(below) :][:2]]
