"""An install of cuDNN: one major's libraries in one folder, and what is wrong within it."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cudnn_matrix.doctor.environment import Package
from cudnn_matrix.doctor.loader import Requester
from cudnn_matrix.doctor.overlaps import overlaps
from cudnn_matrix.doctor.probe import Probe, Step, not_found, probe
from cudnn_matrix.doctor.strings import strings_in
from cudnn_matrix.sdk import cudnn
from cudnn_matrix.sdk.gpu import find_gpu
from cudnn_matrix.sdk.model import Version, dotted, parse_version
from cudnn_matrix.system.errors import CannotRunError

WHEEL = "wheel"
_FILE = re.compile(r"libcudnn(?:_\w+)?\.so\.(\d+)")


@dataclass(frozen=True)
class Defect:
    rule: str
    message: str
    # A library of somebody else's that it lacks, which installing it anew would not bring.
    lacks: str | None = None


@dataclass(frozen=True, eq=False)
class Install:
    front: Path
    major: int
    # "wheel", "conda", "system", or what else puts it in reach.
    origin: str
    version: Version | None
    cuda: int | None = None
    headers: Version | None = None
    # The file names of the sub-libraries that its release ships.
    parts: tuple[str, ...] = ()
    defects: tuple[Defect, ...] = ()

    @property
    def folder(self) -> Path:
        return self.front.parent

    @property
    def release(self) -> str:
        return dotted(self.version) if self.version else f"{self.major}.?"

    def __str__(self) -> str:
        return f"cuDNN {self.release} in {self.folder}"

    def gaps_filled_by(self, folder: Path) -> list[str]:
        """The engines that it asks for though its release has none, and that a folder holds."""
        asked = parts_opened_by(self.folder / first_part(self.major), self.major)
        return [name for name in asked if name not in self.parts and (folder / name).exists()]


def front_name(major: int) -> str:
    return f"libcudnn.so.{major}"


def first_part(major: int) -> str:
    """The sub-library that answers for the version, and that the others link."""
    return f"libcudnn_{'ops_infer' if major == 8 else 'graph'}.so.{major}"


@cache
def parts_opened_by(file: Path, major: int) -> list[str]:
    """The front library names the parts that it opens, and from 9 its first part the engines."""
    names = strings_in(file, rb"libcudnn_[a-z_]+\.so(?:\.\d+)?")
    return sorted({f"{each.partition('.')[0]}.so.{major}" for each in names} - {file.name})


def _files_in(folder: Path) -> dict[str, int]:
    try:
        return {m[0]: int(m[1]) for m in map(_FILE.fullmatch, os.listdir(folder)) if m}
    except OSError:
        return {}


def majors_in(folder: Path) -> list[int]:
    return sorted(set(_files_in(folder).values()))


def examine(folder: Path, major: int, origin: str, wheels: Sequence[Package]) -> Install:
    """`wheels` are those that unpack into the folder."""
    front = folder / front_name(major)
    wheels = [each for each in wheels if any(file.name == front.name for file in each.libraries)]
    clash = next(overlaps(wheels), None)
    owners = [each for each in wheels if not clash or clash.won[each]]
    parts = _parts(front, major, [file.name for each in owners for file in each.libraries])
    missing = [name for name in (front.name, *parts) if not os.path.isfile(folder / name)]
    first = first_part(major)
    # Of an incomplete install, only the version is asked.
    opened = [n for n in parts if n not in missing and (n == first or not missing)]
    steps = [Step(folder / n, _check_of(n), n == first) for n in opened if _can_open(folder / n)]
    siblings = cudnn.Cudnn((major,), folder.parent, folder, folder).sibling_lib_dirs()
    found = probe([*steps, Step(front, asks_version=True)], [folder, *siblings])
    named = {name: v for name in (front.name, *parts) if (v := _named_version(folder / name))}
    header_dir, headers = _headers(folder)
    # Without its first part, the answer would be that of whichever install the loader found.
    answer = found.version if first in opened or major < 8 else None
    version = answer or found.front_version or named.get(front.name) or headers
    # Whatever else is wrong with two wheels in one folder follows from that.
    defects = [Defect("overwritten", str(clash))] if clash else []
    defects = defects or list(_defects(found, missing, named, version, major))
    # A system may keep an older major's libraries for old programs, with no headers.
    others = set(majors_in(folder)) - {major}
    if not clash and headers and version and headers != version and headers[0] not in others:
        message = f"is cuDNN {dotted(version)}, but the headers in {header_dir} are of "
        defects.append(Defect("header-mismatch", message + dotted(headers)))
    return Install(front, major, origin, version, found.cuda, headers, parts, tuple(defects))


def _parts(front: Path, major: int, recorded: Collection[str]) -> tuple[str, ...]:
    """What the release ships, in the order in which they link each other.

    A wheel's record outranks the names in its libraries: 9.20 names an engine that it lacks.
    """
    folder, first = front.parent, first_part(major)
    # A front library that is missing or damaged names none.
    named = [*(parts_opened_by(front, major) or _files_in(folder))]
    named += parts_opened_by(folder / first, major)
    names = {name for name in recorded or named if name.startswith("libcudnn_")}
    parts = (name for name in names if name.endswith(f".so.{major}"))

    def rank(name: str) -> tuple[bool, int, str]:
        links = sum(each.startswith("libcudnn") for each in Requester.of(folder / name).needed)
        return name != first, links, name

    return tuple(sorted(parts, key=rank))


def _can_open(part: Path) -> bool:
    """An engine may link the driver, and a machine with no GPU is not at fault for lacking it."""
    return "libcuda.so.1" not in Requester.of(part).needed or find_gpu() is not None


def _check_of(part: str) -> str:
    words = part.partition(".")[0].split("_")[1:]
    return f"cudnn{''.join(map(str.title, words))}VersionCheck"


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
    found: Probe, missing: list[str], named: dict[str, Version], version: Version | None, major: int
) -> Iterator[Defect]:
    release = f"cuDNN {dotted(version)}" if version else "cuDNN"
    mixed = f"has mixed sub-libraries: beside those of {release}, "
    if missing:
        yield Defect(
            "broken-install",
            f"is an incomplete {release}: its folder lacks {', '.join(missing)}. A call that needs "
            "one aborts, or takes it from another install",
        )
    elif found.failure and found.failure.endswith("undefined symbol: cudnnGetProperty"):
        yield Defect("broken-install", f"is some other library by cuDNN's name: {found.failure}")
    elif found.failure and re.search(r"undefined symbol: \S*cudnn", found.failure):
        yield Defect("broken-install", mixed + found.failure)
    elif found.failure:
        message = f"is a broken {release}: {found.failure}"
        yield Defect("broken-install", message, not_found(found.failure))
    # The front library of 8 takes any error that loading a part leaves behind for a failure. What
    # the first part leaves is cuBLAS's, which a framework has loaded earlier.
    for part, name in found.sought.items() if major == 8 else ():
        if part != first_part(major) and (find_gpu() or not name.startswith("libcuda.")):
            message = f"is {release}, whose {part} opens {name}, which the loader does not find"
            yield Defect("broken-install", f"{message}. The first call into it aborts", name)
            break
    if found.front_version:
        named = named | {"the front library": found.front_version}
    strangers = dict.fromkeys(found.mismatched[:1], "another release")
    strangers |= {name: dotted(each) for name, each in named.items() if each != version}
    if strangers:
        listed = ", ".join(f"{name} is of {other}" for name, other in strangers.items())
        yield Defect("broken-install", mixed + listed)
