"""ci/sdk-lock.json: the packages of each pinned entry, by name, version and sha256."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from cudnn_matrix.sdk import pypi
from cudnn_matrix.sdk.catalog import Catalog
from cudnn_matrix.sdk.model import Package
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import write_together

LOCK = Path("ci/sdk-lock.json")
# The pins that come with the tool.
SHIPPED = Path(__file__).parents[1] / "data" / LOCK.name

Pins = dict[str, list[Package]]


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    entries: Pins

    def __post_init__(self) -> None:
        for entry, packages in self.entries.items():
            if not packages or not all(package.sha256 for package in packages):
                raise ValueError(f"{entry} needs packages, each with a sha256")


def read_lock(root: Path) -> Pins:
    return read_pins(root / LOCK) if (root / LOCK).exists() else {}


def read_pins(path: Path) -> Pins:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Lock).entries
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise CannotRunError(f"cannot read {path}: {error}") from error


def update_lock(root: Path, entries: Iterable[str], catalog: Catalog) -> Pins:
    """Makes the lock hold just `entries`. Those that it holds already keep their pins."""

    def pin(entry: str) -> list[Package]:
        packages = catalog.packages(entry)
        return [p if p.sha256 else pypi.pin(f"{p.name}=={p.version}") for p in packages]

    old = read_lock(root)
    pins = {entry: old.get(entry) or pin(entry) for entry in sorted(entries)}
    write_together({root / LOCK: lock_text(pins)})
    return pins


def lock_text(pins: Pins) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_Lock(1, pins))) + b"\n"
