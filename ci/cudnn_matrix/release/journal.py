"""Keeps the finished steps of a release test, so that a rerun after a kill goes on from them."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from cudnn_matrix.release.results import FILE, FORMAT, LaneRecord, Status
from cudnn_matrix.system.files import source_files, write_together
from cudnn_matrix.system.process import attempt


class Entry(msgspec.Struct):
    key: str
    record: LaneRecord
    # What was built, if that is a file.
    product: str = ""
    product_digest: str = ""


class Journal:
    def __init__(self, folder: Path, source: str) -> None:
        self._folder, self._source = folder, source

    def resume(self, lane: str, fresh: LaneRecord, *inputs: object) -> Entry:
        """What a run with the same source and `inputs` left, less the steps that could not run."""
        key = hashlib.sha256(repr((FORMAT, self._source, fresh, inputs)).encode()).hexdigest()
        with suppress(OSError, msgspec.DecodeError):
            entry = msgspec.json.decode((self._folder / f"{lane}.json").read_bytes(), type=Entry)
            if entry.key == key and entry.product_digest == (
                entry.product and file_digest(Path(entry.product))
            ):
                steps = entry.record.steps
                entry.record.steps = [each for each in steps if each.status is not Status.ERROR]
                return entry
        return Entry(key, fresh)

    def keep(self, lane: str, entry: Entry) -> None:
        write_together({self._folder / f"{lane}.json": msgspec.json.encode(entry)})

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(root: Path, output: Path) -> str:
    """Of the names and contents of the files that git would add; without git, of all in sight."""
    names = _known_to_git(root) or [str(f.relative_to(root)) for f in source_files(root)]
    stored = [root / name for name in names if Path(name).name == FILE]
    outputs = [root / "build", output.resolve(), *(each.parent for each in stored)]
    digest = hashlib.sha256()
    for name in sorted(names):
        path = root / name
        if path.is_file() and not any(path.is_relative_to(o) for o in outputs if o != root):
            digest.update(os.fsencode(f"{name}\0{file_digest(path)}"))
    return digest.hexdigest()


def _known_to_git(root: Path) -> Sequence[str]:
    if not ((root / ".git").exists() and shutil.which("git")):
        return []
    names = []
    listing = attempt(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=root).stdout
    for name in filter(None, listing.split("\0")):
        # git lists a submodule as one name.
        inner = _known_to_git(root / name) if (root / name).is_dir() else []
        names += [name, *(f"{name}/{each}" for each in inner)]
    return names
