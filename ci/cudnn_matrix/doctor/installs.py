"""An install of cuDNN: one major's libraries in one folder, and what is wrong within it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.doctor.probe import Probe, probe
from cudnn_matrix.sdk import cudnn
from cudnn_matrix.sdk.model import Version, dotted, parse_version
from cudnn_matrix.system.errors import CannotRunError

_FILE = re.compile(r"libcudnn(?:_\w+)?\.so\.(\d+)")
# In dependency order. Each tests that those before it are of its release.
_PARTS_OF_8 = ("ops_infer", "ops_train", "adv_infer", "adv_train", "cnn_infer", "cnn_train")
_PARTS_OF_9 = ("graph", "ops", "adv", "cnn")
_ENGINES_OF_9 = ("heuristic", "engines_precompiled", "engines_runtime_compiled")


@dataclass(frozen=True)
class Install:
    folder: Path
    major: int
    # "wheel", "conda", "system", or what else puts it in reach.
    origin: str
    version: Version | None
    cuda: int | None
    headers: Version | None
    findings: tuple[Finding, ...]

    @property
    def front(self) -> Path:
        return self.folder / front_name(self.major)

    @property
    def release(self) -> str:
        return dotted(self.version) if self.version else f"{self.major}.?"

    def __str__(self) -> str:
        return f"cuDNN {self.release} in {self.folder}"


def front_name(major: int) -> str:
    return f"libcudnn.so.{major}"


def part_name(part: str, major: int) -> str:
    return f"libcudnn_{part}.so.{major}"


def parts_of(major: int) -> tuple[str, ...]:
    return () if major < 8 else _PARTS_OF_8 if major == 8 else _PARTS_OF_9 + _ENGINES_OF_9


def majors_in(folder: Path) -> list[int]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted({int(match[1]) for match in map(_FILE.fullmatch, names) if match})


def examine(folder: Path, major: int, origin: str) -> Install:
    front = folder / front_name(major)
    parts = {part: folder / part_name(part, major) for part in parts_of(major)}
    missing = [file.name for file in (front, *parts.values()) if not os.path.isfile(file)]
    steps: list[tuple[Path, str | None]] = [
        (file, f"cudnn{part.title().replace('_', '')}VersionCheck")
        for part, file in parts.items()
        if part not in _ENGINES_OF_9
    ]
    if missing:
        steps = [step for step in steps[:1] if step[0].name not in missing]
    siblings = cudnn.Cudnn((major,), folder.parent, folder, folder).sibling_lib_dirs()
    found = probe([*steps, (front, None)], [folder, *siblings])
    named = {file.name: v for file in (front, *parts.values()) if (v := _named_version(file))}
    header_dir, headers = _headers(folder)
    # Without its first part, the answer would be that of whichever install the loader found.
    answer = found.version if steps or not parts else None
    version = answer or found.front_version or named.get(front.name) or headers
    again = _reinstall(origin, found.cuda)
    findings = [
        Finding(str(front), 0, "broken-install", text, remedy=again)
        for text in _defects(found, missing, named, version)
    ]
    if headers and version and headers != version and headers[0] not in _others(folder, major):
        message = f"is cuDNN {dotted(version)}, but the headers in {header_dir} are of "
        findings.append(
            Finding(str(front), 0, "header-mismatch", message + dotted(headers), remedy=again)
        )
    return Install(folder, major, origin, version, found.cuda, headers, tuple(findings))


def _others(folder: Path, major: int) -> set[int]:
    """A system may keep an older major's libraries for old programs, with no headers."""
    return set(majors_in(folder)) - {major}


def _named_version(file: Path) -> Version | None:
    version = parse_version(os.path.realpath(file).rpartition(".so.")[2])
    return version[:3] if version and version[2:] else None


def _headers(folder: Path) -> tuple[Path | None, Version | None]:
    if "linux-gnu" in folder.name:
        folder = folder.parent
    if folder.name in ("lib", "lib64"):
        with suppress(CannotRunError, OSError):
            return cudnn.headers_in(folder.parent)[1:]
    return None, None


def _defects(
    found: Probe, missing: list[str], named: dict[str, Version], version: Version | None
) -> Iterator[str]:
    release = f"cuDNN {dotted(version)}" if version else "cuDNN"
    if missing:
        yield (
            f"is an incomplete {release}: its folder lacks {', '.join(missing)}. A call that needs "
            "one, even cudnnGetVersion, aborts or takes it from another install"
        )
    elif found.failure and re.search(r"undefined symbol: \S*cudnn", found.failure):
        yield f"has mixed sub-libraries: beside those of {release}, {found.failure}"
    elif found.failure:
        yield f"is a broken {release}: {found.failure}"
    if found.front_version:
        named = named | {"the front library": found.front_version}
    other_releases = dict.fromkeys(found.mismatched[:1], "another release")
    other_releases |= {name: dotted(each) for name, each in named.items() if each != version}
    if other_releases:
        listed = ", ".join(f"{name} is of {other}" for name, other in other_releases.items())
        yield f"has mixed sub-libraries: beside those of {release}, {listed}"


def _reinstall(origin: str, cuda: int | None) -> str:
    if origin == "wheel":
        # The wheels for each CUDA unpack into the same folder.
        return (
            "pip uninstall every nvidia-cudnn-cu* wheel, then install one: "
            f"pip install nvidia-cudnn-cu{cuda or 12}"
        )
    if origin == "conda":
        return "conda install --force-reinstall cudnn"
    return "remove this folder's cuDNN, and install one release whole: headers and all libraries"
