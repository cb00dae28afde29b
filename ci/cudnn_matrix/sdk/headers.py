"""The headers of a release, had without its libraries where the package allows."""

import re
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from cudnn_matrix.sdk import cudnn, pypi
from cudnn_matrix.sdk.model import Package, Release, best_match, parse_version
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.console import download_progress, say
from cudnn_matrix.system.errors import CannotRunError, did_you_mean

_HEADER = re.compile(r"(.*/)?include/cudnn\w*\.h")
_PREFIX = "headers-"

T = TypeVar("T")


def headers_of(provider: Provider, spec: str) -> Path:
    """The include folder of the cuDNN that a SPEC names."""
    if spec in provider.lanes:
        return release_headers(provider, provider.lanes[spec])
    if spec in ("system", "pip"):
        return (cudnn.in_system() if spec == "system" else cudnn.in_python()).include_dir
    if version := parse_version(spec):
        # Headers that are at hand serve without a look at the registries.
        names = (name.removeprefix(_PREFIX) for name in provider.store.entries())
        stored = filter(None, map(Release.of_entry, names))
        at_hand = best_match(version, provider.lanes.values()) or (
            best_match(version, stored) if version[1:] else None
        )
        return release_headers(provider, at_hand or provider.release(version))
    if spec and (folder := Path(spec).expanduser().resolve()).is_dir():
        return cudnn.headers_in(folder)[1]
    known = [*provider.lanes, "system", "pip"]
    raise CannotRunError(
        f"--cudnn takes a version, a folder or one of {', '.join(known)}, not '{spec}'."
        + did_you_mean(spec, known)
    )


def release_headers(provider: Provider, release: Release) -> Path:
    store = provider.store
    if store.manifest(release.entry):
        return cudnn.headers_in(store.path(release.entry))[1]

    def fill(tree: Path) -> Sequence[Package]:
        packages = provider.pins.get(release.entry) or provider.catalog.packages(release.entry)
        (tree / "include").mkdir()
        for package in packages:
            for name, content in _read(store, package, tree.parent).items():
                (tree / "include" / Path(name).name).write_bytes(content)
        if not (tree / "include" / "cudnn.h").exists():
            raise CannotRunError(f"the packages of {release.entry} hold no cudnn.h")
        return packages

    return store.ensure_made(_PREFIX + release.entry, fill) / "include"


def _read(store: Store, package: Package, scratch: Path) -> Mapping[str, bytes]:
    say(f"reading the headers of {package.name} {package.version}")
    if package.registry == "conda-forge":
        store.provide_rattler()
        from cudnn_matrix.sdk import conda

        return conda.read_files(package, _HEADER)
    return _from_wheel(package, scratch, _members)


def file_names(package: Package) -> list[str]:
    """The paths of all that a package holds."""
    if package.registry == "conda-forge":
        from cudnn_matrix.sdk import conda

        return conda.file_names(package)
    return _from_wheel(package, None, zipfile.ZipFile.namelist)


def _from_wheel(package: Package, scratch: Path | None, read: Callable[[zipfile.ZipFile], T]) -> T:
    from remotezip import RemoteZip, RemoteZipError

    try:
        with RemoteZip(pypi.address(package), timeout=60) as wheel:
            return read(wheel)
    except RemoteZipError:
        say("the index does not serve parts of that wheel")
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with download_progress(f"{package.name} {package.version}") as on_progress:
            archive = pypi.download(package, Path(folder), on_progress)
        with zipfile.ZipFile(archive) as wheel:
            return read(wheel)


def _members(wheel: zipfile.ZipFile) -> dict[str, bytes]:
    # Wheels hold each header twice, once with a suffix such as _v9.
    names = [n for n in wheel.namelist() if _HEADER.fullmatch(n) and not re.search(r"_v\d+\.h", n)]
    return {name: wheel.read(name) for name in names}
