"""The SDK store: a folder of entries, each a list of packages unpacked together.

An entry is assembled aside, under its lock, and appears by one rename with its manifest inside.
So whatever stops a fetch, an entry is either whole or absent.
"""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import msgspec
import platformdirs

from cudnn_matrix.sdk import pypi
from cudnn_matrix.sdk.model import Package
from cudnn_matrix.system.console import download_progress, exclusive, say
from cudnn_matrix.system.errors import CannotRunError

RATTLER = Package("pypi", "py-rattler", "0.30.0")

Fill = Callable[[Path], Sequence[Package]]


class Manifest(msgspec.Struct):
    packages: list[Package]
    sizes: dict[str, int]

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


class Store:
    def __init__(self, home: Path | None = None) -> None:
        default = os.environ.get("CUDNN_MATRIX_HOME") or platformdirs.user_cache_dir("cudnn-matrix")
        self.home = Path(home or default).expanduser().resolve()
        self.repodata = self.home / "repodata"
        self.compiler_cache = self.home / "compiler-cache"
        # Links into the entries, and scripts. They are made again when they are missing.
        self.toolkits = self.home / "toolkits"
        self._entries = self.home / "entries"
        self._partial = self.home / "partial"

    def path(self, entry: str) -> Path:
        return self._entries / entry

    def manifest(self, entry: str) -> Manifest | None:
        """The entry's manifest, unless it is absent or has lost a file since."""
        folder = self.path(entry)
        try:
            manifest = msgspec.json.decode((folder / "manifest.json").read_bytes(), type=Manifest)
            whole = all((folder / name).lstat().st_size == n for name, n in manifest.sizes.items())
        except (OSError, msgspec.DecodeError):
            return None
        return manifest if whole else None

    def entries(self) -> dict[str, Manifest]:
        return {name: found for name in _folders(self._entries) if (found := self.manifest(name))}

    def ensure(
        self, entry: str, pinned: Sequence[Package] | None, resolve: Callable[[], Sequence[Package]]
    ) -> Path:
        """The entry's folder, fetched if need be from the `pinned` packages, else `resolve`'s."""

        def fill(tree: Path) -> Sequence[Package]:
            if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
                raise CannotRunError(f"cannot fetch {entry}: the store serves Linux on x86-64 only")
            return [self._add(package, tree) for package in pinned or resolve()]

        return self.ensure_made(entry, fill, pinned)

    def ensure_made(self, entry: str, fill: Fill, pinned: Sequence[Package] | None = None) -> Path:
        """The entry's folder, which if need be `fill` fills, returning the packages it took."""
        if not self._holds(entry, pinned):
            try:
                with exclusive(self.path(entry)):
                    if not self._holds(entry, pinned):
                        self._fetch(entry, fill)
            except (OSError, zipfile.BadZipFile) as error:
                raise CannotRunError(f"could not put {entry} in {self.home}: {error}") from error
        return self.path(entry)

    def prune(self, keep: Sequence[str]) -> list[str]:
        """Removes all other entries, and what interrupted fetches left. Returns the former."""
        removed = [name for name in _folders(self._entries) if name not in keep]
        for name in {*removed, *_folders(self._partial)}:
            with exclusive(self.path(name)):
                shutil.rmtree(self._partial / name, ignore_errors=True)
                if name in removed:
                    shutil.rmtree(self.path(name))
        if removed:
            shutil.rmtree(self.toolkits, ignore_errors=True)
        return removed

    def provide_rattler(self) -> None:
        """Bare Nox comes without py-rattler, which is large and of no use on an offline host."""
        if not find_spec("rattler"):
            sys.path.append(str(self.ensure(f"rattler-{RATTLER.version}", None, lambda: [RATTLER])))

    def _holds(self, entry: str, pinned: Sequence[Package] | None) -> bool:
        manifest = self.manifest(entry)
        if manifest is None or pinned is None:
            return manifest is not None
        return {each.sha256 for each in manifest.packages} == {each.sha256 for each in pinned}

    def _fetch(self, entry: str, fill: Fill) -> None:
        partial = self._partial / entry
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True, exist_ok=True)
        try:
            # A name of its own, since the pip of a killed fetch may still be writing.
            tree = Path(tempfile.mkdtemp(dir=partial)) / "tree"
            tree.mkdir()
            fetched = list(fill(tree))
            files = [path for path in tree.rglob("*") if path.is_symlink() or path.is_file()]
            sizes = {str(path.relative_to(tree)): path.lstat().st_size for path in files}
            (tree / "manifest.json").write_bytes(msgspec.json.encode(Manifest(fetched, sizes)))
            if self.path(entry).exists():
                self.path(entry).rename(tree.with_name("replaced"))
            tree.rename(self.path(entry))
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _add(self, package: Package, tree: Path) -> Package:
        """Downloads, checks and unpacks a package. Returns it with the sha256 that it has."""
        download, unpack = pypi.download, pypi.unpack
        if package.registry == "conda-forge":
            self.provide_rattler()
            from cudnn_matrix.sdk import conda

            download, unpack = conda.download, conda.unpack
        with tempfile.TemporaryDirectory(dir=tree.parent) as folder:
            with download_progress(f"{package.name} {package.version}") as on_progress:
                archive = download(package, Path(folder), on_progress)
            with archive.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            if package.sha256 and sha256 != package.sha256:
                raise CannotRunError(
                    f"{archive.name} has sha256 {sha256}, but {package.sha256} was expected. "
                    "Nothing was stored. Check the index or mirror, and the lock."
                )
            if archive.stat().st_size > 1e8:
                say(f"unpacking {archive.name}")
            unpack(archive, tree)
        return msgspec.structs.replace(package, sha256=sha256)


def _folders(parent: Path) -> list[str]:
    return sorted(path.name for path in parent.glob("*") if path.is_dir())
