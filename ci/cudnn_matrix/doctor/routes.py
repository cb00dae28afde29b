"""Which cuDNN each user of it gets, and what goes wrong on the way."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.analysis.binaries import read_binary
from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.doctor.installs import Install, front_name, part_name, parts_of
from cudnn_matrix.doctor.loader import (
    LIBRARY_PATH,
    PRELOAD,
    Loader,
    Place,
    Requester,
    holding,
)
from cudnn_matrix.system.errors import CannotRunError


@dataclass(frozen=True)
class Route:
    user: str
    major: int
    winner: Install | None
    cause: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Router:
    loader: Loader
    install_at: Callable[[Place, int], Install]
    python: Requester

    def by_name(self, major: int, wheel: Install | None) -> Route:
        """What dlopen gives the interpreter."""
        name = front_name(major)
        place = self.loader.find(name, self.python)
        # Only a setting of the user's is at fault: the system cannot know of the wheel.
        meant = wheel if place and place.cause in (LIBRARY_PATH, PRELOAD) else None
        return self._route(f'dlopen("{name}")', major, place, self.python.rpath, meant, None)

    def by_path(self, wheel: Install) -> Route:
        place = Place(wheel.folder, "its place on sys.path")
        return self._route("a package that opens the wheel", wheel.major, place, self.python.rpath)

    def linked(self, file: Path) -> Iterator[Route]:
        user = Requester.of(file)
        names = (re.fullmatch(r"libcudnn\w*\.so\.(\d+)", each) for each in user.needed)
        for major in sorted({int(name[1]) for name in names if name}):
            place = self.loader.find(front_name(major), user)
            own = holding(front_name(major), [*user.rpath, *user.runpath])
            meant = self.install_at(own, major) if own else None
            yield self._route(str(file), major, place, user.rpath, meant, file)

    def _route(
        self,
        user: str,
        major: int,
        place: Place | None,
        inherited: Sequence[Place],
        meant: Install | None = None,
        file: Path | None = None,
    ) -> Route:
        if place is None:
            message = f"needs {front_name(major)}, and the loader finds none"
            remedy = f"install cuDNN {major}, or put its folder on {LIBRARY_PATH}"
            # A library may be given its cuDNN by the package that loads it.
            level = "note" if ".so" in Path(user).name else "error"
            absent = Finding(user, 0, "cannot-load", message, level=level, remedy=remedy)
            return Route(user, major, None, "", (absent,) if file else ())
        winner = self.install_at(place, major)
        findings = list(self._parts(user, winner, inherited))
        lacking = _lacking(file, winner) if file else []
        if meant and meant.version != winner.version:
            findings.append(_shadowed(user, meant, winner, place, lacking))
        elif lacking:
            message = f"needs {', '.join(lacking)}, which {winner} lacks: it will exit with 127"
            remedy = f"put the cuDNN that it was built on first on {LIBRARY_PATH}"
            findings.append(Finding(user, 0, "cannot-load", message, remedy=remedy))
        return Route(user, major, winner, place.cause, tuple(findings))

    def _parts(self, user: str, winner: Install, inherited: Sequence[Place]) -> Iterator[Finding]:
        """The front library opens its parts by name, so each is searched for anew."""
        front, major = Requester.of(winner.front), winner.major
        other_releases: dict[Place, list[str]] = {}
        lost = []
        for part in parts_of(major):
            name = part_name(part, major)
            # From 9, it first asks for the name with its whole version.
            exact = f"libcudnn_{part}.so.{winner.release}" if major >= 9 else name
            place = self.loader.find(exact, front, inherited)
            place = place or self.loader.find(name, front, inherited)
            if place and self.install_at(place, major).version != winner.version:
                other_releases.setdefault(place, []).append(name)
            elif place:
                opened = Requester.of(place.folder / name)
                needs = (each for each in opened.needed if each.startswith("libcudnn"))
                lost += [(name, n) for n in needs if not self.loader.find(n, opened, inherited)]
            elif (winner.folder / name).exists():
                lost.append((winner.front.name, name))
        for place, names in other_releases.items():
            message = (
                f"gets the front library of {winner}, but {', '.join(names)} of "
                f"{self.install_at(place, major)}, which {place.cause} puts first. "
                "Such a mix reports the parts' version, and aborts or fails in later calls"
            )
            yield Finding(user, 0, "mixed-libraries", message, remedy=_prefer(winner, place))
        if lost:
            message = (
                f"gets {winner}, whose sub-libraries cannot find each other: {lost[0][0]} has no "
                f"search path that leads to {lost[0][1]}, and a program's RUNPATH does not serve "
                "its libraries. It aborts if that part is the first to be called"
            )
            remedy = f"put {winner.folder} on {LIBRARY_PATH}, or link with --disable-new-dtags"
            yield Finding(user, 0, "cannot-load", message, remedy=remedy)


def _lacking(file: Path, winner: Install) -> list[str]:
    """The first few of cuDNN's functions that a file calls and an install lacks."""
    try:
        offered = {each.name for each in read_binary(winner.front).symbols}
        used = {s.name for s in read_binary(file).symbols if not (s.defined or s.weak)}
    except CannotRunError:
        return []
    return sorted(name for name in used - offered if re.fullmatch(r"cudnn[A-Z]\w+", name))[:3]


def _prefer(wanted: Install, intruder: Place) -> str:
    if intruder.cause in (LIBRARY_PATH, PRELOAD):
        return f"take {intruder.folder} off {intruder.cause}, or put {wanted.folder} before it"
    return f"put {wanted.folder} first on {LIBRARY_PATH}"


def _shadowed(
    user: str, meant: Install, winner: Install, place: Place, lacking: Sequence[str]
) -> Finding:
    # A later minor of the same major is compatible.
    compatible = (winner.version or ())[:2] >= (meant.version or ())[:2] and not lacking
    message = f"is meant to get {meant}, but silently gets {winner}: {place.cause} puts it first"
    if lacking:
        message += f". It will exit with 127 at {', '.join(lacking)}, which that release lacks"
    elif not compatible:
        message += ". That release is older, and so is not compatible"
    level = "note" if compatible else "error"
    return Finding(user, 0, "shadowed", message, level=level, remedy=_prefer(meant, place))
