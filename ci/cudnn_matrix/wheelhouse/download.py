"""Downloads the wheels that some requirements need on a given Python.

pip would judge markers by the Python that runs it, and cannot leave a dependency out. So it only
fetches, and the dependencies are followed here.
"""

import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from email import message_from_bytes
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import PIP, attempt


@dataclass(frozen=True)
class Wanted:
    requires: Sequence[str]
    # Without their dependencies.
    bare: Sequence[str] = ()


@dataclass(frozen=True)
class Download:
    wheels: list[Path]
    left_out: set[str]


def download(
    wanted: Wanted, pins: Sequence[str], python: str, without: Collection[str], folder: Path
) -> Download:
    """What only the packages in `without` need is left out with them."""
    limits: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for name, pin in _applying(pins, python):
        limits[name] &= pin.specifier
    wheels: dict[str, Path] = {}
    # A wheel that a later requirement rules out is fetched again, and the walk starts anew.
    while True:
        needed = _needed(wanted, wheels, python)
        missing = {}
        for name, requirements in needed.items():
            for each in requirements:
                limits[name] &= each.specifier
            if name not in without and not (name in wheels and _fits(wheels[name], limits[name])):
                address = next((each.url for each in requirements if each.url), None)
                missing[name] = f"{name} @ {address}" if address else f"{name}{limits[name]}"
        if not missing:
            return Download([wheels[n] for n in needed if n in wheels], set(needed) - set(wheels))
        wheels |= _fetch(missing.values(), python, Path(tempfile.mkdtemp(dir=folder)))
        if unfit := [name for name in missing if not _fits(wheels[name], limits[name])]:
            raise CannotRunError(f"{wheels[unfit[0]].name} is not {unfit[0]}{limits[unfit[0]]}")


def _needed(wanted: Wanted, wheels: dict[str, Path], python: str) -> dict[str, list[Requirement]]:
    """All that is asked of each package, as far as the wheels at hand tell."""
    needed = defaultdict(list)
    followed = set()
    queue = list(_applying(wanted.requires, python))
    for name, requirement in queue:
        needed[name].append(requirement)
        for extra in ("", *requirement.extras):
            if name in wheels and (name, extra) not in followed:
                followed.add((name, extra))
                queue += _applying(_dependencies(wheels[name]), python, extra)
    for name, requirement in _applying(wanted.bare, python):
        needed[name].append(requirement)
    return needed


def _applying(
    texts: Iterable[str], python: str, extra: str = ""
) -> Iterator[tuple[str, Requirement]]:
    """The requirements whose markers hold, each with its package's name."""
    major, minor, *patch = python.split(".")
    full = python if patch else f"{python}.0"
    target = {"python_version": f"{major}.{minor}", "python_full_version": full, "extra": extra}
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise CannotRunError(f"'{text}' is not a requirement that has a wheel") from error
        if requirement.marker is None or requirement.marker.evaluate(target):
            yield canonicalize_name(requirement.name), requirement


def _fits(wheel: Path, limit: SpecifierSet) -> bool:
    return limit.contains(parse_wheel_filename(wheel.name)[1], prereleases=True)


def _dependencies(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        names = (each for each in archive.namelist() if each.count("/") == 1)
        metadata = archive.read(next(n for n in names if n.endswith(".dist-info/METADATA")))
    return message_from_bytes(metadata).get_all("Requires-Dist", [])


def _fetch(requirements: Iterable[str], python: str, folder: Path) -> dict[str, Path]:
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}"]
    done = attempt([*PIP, "download", *options, f"--dest={folder}", *requirements])
    if done.returncode:
        cause = "\n".join(done.stderr.strip().splitlines()[-4:])
        raise CannotRunError(f"pip could not download the wheels for Python {python}:\n{cause}")
    return {parse_wheel_filename(each.name)[0]: each for each in folder.glob("*.whl")}
