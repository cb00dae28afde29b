"""What packages ask of cuDNN in their metadata."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from cudnn_matrix.doctor.environment import CUDNN_WHEEL, Environment, Package
from cudnn_matrix.sdk.model import Version, dotted


@dataclass(frozen=True)
class Pin:
    """A requirement of one of NVIDIA's cuDNN wheels."""

    wheel: str
    versions: SpecifierSet
    # One under an extra that nobody chose tells only what the package was built on.
    binding: bool = True
    extra: str = ""

    def __str__(self) -> str:
        return f"{self.wheel}{','.join(sorted(map(str, self.versions), reverse=True))}"

    @property
    def cuda(self) -> int:
        return int(self.wheel.rpartition("-cu")[2])

    @property
    def floor(self) -> Version:
        """The major and minor of the oldest release that it admits."""
        bounds = (each for each in self.versions if each.operator not in ("<", "<=", "!="))
        return max((numbers_in(each.version)[:2] for each in bounds), default=())


def numbers_in(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


def admits(versions: SpecifierSet, version: str) -> bool:
    with suppress(InvalidVersion):
        return versions.contains(version, prereleases=True)
    return False


def satisfiable(versions: SpecifierSet) -> bool:
    """If a range holds any version, then it holds one of its bounds, or one's successor."""
    bounds = [(*numbers_in(each.version), 0, 0, 0)[:4] for each in versions]
    successors = [(*each[:i], each[i] + 1) for each in bounds for i in range(4)]
    candidates = [*bounds, *successors, (0,)]
    return any(admits(versions, dotted(each)) for each in candidates)


class Requirements:
    """pip does not record the extras that a user chose, so they are told from what is installed."""

    def __init__(self, environment: Environment) -> None:
        self._packages = environment.packages
        self._markers = {
            "python_version": dotted(environment.version[:2]),
            "python_full_version": dotted(environment.version),
        }

    def pin_of(self, package: Package) -> Pin | None:
        if not any(map(_is_cudnn, package.requires)):
            return None
        pins = [
            Pin(canonicalize_name(each.name), each.specifier, self._chosen(package, extra), extra)
            for extra in ("", *package.extras)
            for each in self._under(package, extra)
            if _is_cudnn(each)
        ]
        return max(pins, key=lambda p: (p.binding, p.wheel in self._packages), default=None)

    def needs(self, package: Package, name: str) -> bool:
        return any(canonicalize_name(each.name) == name for each in self._under(package, ""))

    def _under(self, package: Package, extra: str) -> Iterator[Requirement]:
        """What an extra adds, or with no extra what the package always requires."""
        for each in package.requires:
            if self._holds(each, extra) and not (extra and self._holds(each, "")):
                yield each

    def _holds(self, requirement: Requirement, extra: str) -> bool:
        with suppress(UndefinedComparison, UndefinedEnvironmentName):
            marker = requirement.marker
            return marker is None or marker.evaluate(self._markers | {"extra": extra})
        return False

    def _chosen(self, package: Package, extra: str) -> bool:
        """Whether another package asks for the extra, or all else that it brings is there."""
        if not extra:
            return True
        others = [each for each in self._under(package, extra) if not _is_cudnn(each)]
        return bool(others and all(map(self._is_met, others))) or any(
            canonicalize_name(extra) in map(canonicalize_name, each.extras)
            and canonicalize_name(each.name) == package.name
            and self._holds(each, "")
            for other in self._packages.values()
            for each in other.requires
        )

    def _is_met(self, requirement: Requirement) -> bool:
        found = self._packages.get(canonicalize_name(requirement.name))
        return found is not None and admits(requirement.specifier, found.version)


def _is_cudnn(requirement: Requirement) -> bool:
    return CUDNN_WHEEL.fullmatch(canonicalize_name(requirement.name)) is not None
