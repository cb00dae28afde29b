"""Packages whose records list the same libraries, so that the last one installed overwrote them."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.doctor.environment import Package, Recorded


@dataclass(frozen=True)
class Overlap:
    files: int
    # How many of the files on disk are each package's.
    won: Counter[Package]
    packages: tuple[Package, ...]

    def __str__(self) -> str:
        owners = " and ".join(map(str, self.packages))
        shares = [f"{count} from {package}" for package, count in self.won.most_common()]
        if len(shares) == 1:
            outcome = f"The files of {next(iter(self.won))} won"
        else:
            outcome = f"On disk are {' and '.join(shares) or 'the files of neither'}"
        return (
            f"{owners} both own {self.files} libraries, and overwrote each other. "
            f"{outcome}. Uninstalling either deletes the other's files too"
        )


def overlaps(packages: Iterable[Package]) -> Iterator[Overlap]:
    owners: dict[Path, list[Package]] = defaultdict(list)
    for package in packages:
        for file in package.libraries:
            owners[file].append(package)
    disputed: dict[tuple[Package, ...], list[Path]] = defaultdict(list)
    for file, claimants in owners.items():
        if len({each.libraries[file] for each in claimants}) > 1:
            disputed[tuple(claimants)].append(file)
    for group, files in disputed.items():
        won = Counter(winner for file in files if (winner := _owner(file, group)))
        yield Overlap(len(files), won, group)


def _owner(file: Path, claimants: Iterable[Package]) -> Package | None:
    """Its size nearly always tells, which spares hashing a gigabyte."""
    try:
        size = str(file.stat().st_size)
        alike = [each for each in claimants if each.libraries[file].size == size]
        if alike[1:]:
            with file.open("rb") as stream:
                digest = base64.urlsafe_b64encode(hashlib.file_digest(stream, "sha256").digest())
            found = Recorded(f"sha256={digest.decode().rstrip('=')}", size)
            alike = [each for each in alike if each.libraries[file] == found]
    except OSError:
        return None
    return next(iter(alike), None)
