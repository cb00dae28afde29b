"""Follows a consumer's search for cuDNN, to the install that it gets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cudnn_matrix.analysis.binaries import read_binary
from cudnn_matrix.doctor.environment import Environment, Package
from cudnn_matrix.doctor.installs import (
    WHEEL,
    Install,
    examine,
    first_part,
    majors_in,
    parts_opened_by,
)
from cudnn_matrix.doctor.loader import (
    LIBRARY_PATH,
    PRELOAD,
    Loader,
    Place,
    Requester,
    holding,
    real,
)
from cudnn_matrix.doctor.needs import Consumer, Need, When, major_in
from cudnn_matrix.doctor.requirements import admits, numbers_in
from cudnn_matrix.doctor.strings import strings_in
from cudnn_matrix.system.errors import CannotRunError

CUDA_LIBRARY = re.compile(r"lib(cudart|cublas|curand|cufft|cusolver|cusparse|nvrtc)(?:Lt)?\.so.*")
# The names of cuDNN's functions, and not those within mangled names.
_FUNCTION = rb"cudnn(?<=\0cudnn)[A-Z]\w+"


@dataclass(frozen=True)
class Route:
    consumer: Consumer
    need: Need
    winner: Install | None = None
    place: Place | None = None
    # The install on its own search path, or the wheel that a variable of the user's passes over.
    meant: Install | None = None
    # Sub-libraries that come from another release, by where they are found.
    strangers: dict[Place, list[str]] = field(default_factory=dict)
    # Each pair is a library of cuDNN's, and a sub-library that it does not find.
    lost: Sequence[tuple[str, str]] = ()
    # The first few of cuDNN's functions that it calls and the winner lacks.
    lacking: Sequence[str] = ()
    # CUDA's libraries that it links and does not find.
    absent: Sequence[str] = ()
    # Where it fails as it is, but works once the user has asked for its preload.
    on_request: "Route | None" = None

    @property
    def suits(self) -> bool:
        """Whether it gets a release that it can run on."""
        found = self.winner
        return bool(
            found and self.consumer.accepts(found.major, found.version) and not self.lacking
        )

    @property
    def gets_cudnn(self) -> bool:
        return self.suits and not self.strangers and not self.lost

    @property
    def works(self) -> bool:
        return self.gets_cudnn and not self.absent


class Router:
    def __init__(self, environment: Environment, loader: Loader) -> None:
        self.environment, self.loader = environment, loader
        self.installs: dict[tuple[Path, int], Install] = {}

    def install_at(self, place: Place, major: int) -> Install:
        if (place.folder, major) not in self.installs:
            wheels = self.environment.wheels_of(place.folder)
            self.installs[place.folder, major] = examine(place.folder, major, place.cause, wheels)
        return self.installs[place.folder, major]

    def wheel(self, major: int) -> Install | None:
        found = (each for each in self.installs.values() if each.origin == WHEEL)
        return next((each for each in found if each.major == major), None)

    def unmet_pin(self, route: Route) -> list[Package]:
        """The cuDNN wheels that are installed instead of the one that its metadata requires."""
        pin, wheels = route.consumer.binding_pin, self.environment.cudnn_wheels
        if pin is None:
            return []
        if own := self.environment.packages.get(pin.wheel):
            return [] if admits(pin.versions, own.version) else [own]
        # With its wheel left out, it may be meant to run on the system's cuDNN.
        return [] if route.winner and route.winner.origin != WHEEL else wheels

    def follow(self, consumer: Consumer, loader: Loader | None = None) -> Route:
        loader, preload = loader or self.loader, consumer.preload
        if preload is None:
            return self._best(consumer, loader)
        preloaded = loader.after(preload.files, preload.cause)
        if preload.when is When.FIRST:
            return self._best(consumer, preloaded)
        plain = self._best(consumer, loader)
        if plain.winner and not plain.absent:
            return plain
        second = self._best(consumer, preloaded)
        if preload.when is When.IF_NOT_FOUND:
            return second
        return replace(plain, on_request=second if second.works else None)

    def _best(self, consumer: Consumer, loader: Loader) -> Route:
        routes = (self._trace(consumer, need, loader) for need in consumer.needs)
        return max(routes, key=lambda each: (each.winner is not None, not each.absent))

    def _trace(self, consumer: Consumer, need: Need, loader: Loader) -> Route:
        user = Requester.of(need.file)
        linked = filter(CUDA_LIBRARY.fullmatch, user.needed)
        absent = [name for name in linked if not loader.find(name, user, need.inherited)]
        route = Route(consumer, need, absent=absent)
        inherited = [*user.rpath, *need.inherited]
        if need.vendored:
            return self._from_vendored(route, need.vendored, loader, inherited)
        found = ((name, loader.find(name, user, need.inherited)) for name in need.names)
        name, place = next((each for each in found if each[1]), ("", None))
        if place is None:
            return route
        # A name with no version is a link.
        major = major_in(name) or major_in(real(place.folder / name).name)
        winner = self.install_at(place, major or max(majors_in(place.folder), default=0))
        own = holding(name, [*user.rpath, *user.runpath])
        meant = self.install_at(own, winner.major) if own else None
        # Only a setting of the user's is at fault: the system cannot know of the wheel.
        in_python = consumer.package or not need.linked
        if not meant and in_python and place.cause in (LIBRARY_PATH, PRELOAD):
            meant = self.wheel(winner.major)
        accepted = need.linked and consumer.accepts(winner.major, winner.version)
        lacking = _lacking(need.file, winner.front) if accepted else []
        route = replace(route, winner=winner, place=place, meant=meant, lacking=lacking)
        return self._with_parts(route, winner, winner.front, loader, inherited)

    def _from_vendored(
        self, route: Route, front: Path, loader: Loader, inherited: Sequence[Place]
    ) -> Route:
        """A renamed front library still opens its parts by their usual names."""
        version = numbers_in(front.name.rpartition(".so")[2])
        if not parts_opened_by(front, version[0]):
            own = Install(front, version[0], "its own wheel", version if version[1:] else None)
            return replace(route, winner=own, place=Place(front.parent, "its own search path"))
        place = loader.find(first_part(version[0]), Requester.of(front), inherited)
        if place is None:
            return route
        winner = self.install_at(place, version[0])
        route = replace(route, winner=winner, place=place)
        return self._with_parts(route, winner, front, loader, inherited)

    def _with_parts(
        self, route: Route, winner: Install, front: Path, loader: Loader, inherited: Sequence[Place]
    ) -> Route:
        """The parts are opened by name, so each is searched for anew."""
        major, first = winner.major, winner.folder / first_part(winner.major)
        openers = dict.fromkeys(winner.parts if front == winner.front else (), front)
        openers |= dict.fromkeys(parts_opened_by(first, major), first)
        openers |= dict.fromkeys(parts_opened_by(front, major), front)
        strangers: dict[Place, list[str]] = {}
        lost = []
        for name, opener in openers.items():
            by = Requester.of(opener)
            # From 9, it first asks for the name with its whole version.
            exact = name.removesuffix(str(major)) + winner.release if major >= 9 else name
            place = loader.find(exact, by, inherited) or loader.find(name, by, inherited)
            if place and self.install_at(place, major).version != winner.version:
                strangers.setdefault(place, []).append(name)
            elif place:
                opened = Requester.of(place.folder / name)
                links = (each for each in opened.needed if each.startswith("libcudnn"))
                lost += [(name, n) for n in links if not loader.find(n, opened, inherited)]
            elif (winner.folder / name).exists():
                lost.append((opener.name, name))
        return replace(route, strangers=strangers, lost=lost)


@cache
def _lacking(file: Path, front: Path) -> list[str]:
    offered = strings_in(front, _FUNCTION, ".dynstr")
    suspects = strings_in(file, _FUNCTION, ".dynstr") - offered
    # The symbols of a large library take seconds to read, so they are read only to confirm.
    if not (offered and suspects):
        return []
    try:
        used = {s.name for s in read_binary(file).symbols if not (s.defined or s.weak)}
    except CannotRunError:
        return []
    return sorted(used & suspects)[:3]
