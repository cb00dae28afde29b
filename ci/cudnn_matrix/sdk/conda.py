"""conda-forge's packages, through py-rattler, with the user's mirrors, proxies and log-ins."""

import asyncio
import atexit
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import yaml
from rattler import (
    Channel,
    ChannelConfig,
    Client,
    Config,
    Gateway,
    RepoDataRecord,
    Subdir,
    VirtualPackage,
    solve,
)
from rattler.package_streaming import PackageArchive, download_to_writer, extract

from cudnn_matrix.sdk.model import Package, Release, parse_version
from cudnn_matrix.system.console import OnProgress
from cudnn_matrix.system.errors import CannotRunError

_SUBDIRS = (Subdir("linux-64"), Subdir("noarch"))


@atexit.register
def _let_threads_leave() -> None:
    """rattler's own threads call into Python to deliver an answer. One that is still there when
    the interpreter ends crashes the process, and rattler has no way to join them."""
    deadline = time.monotonic() + 5
    known = {thread.ident for thread in threading.enumerate()}
    while sys._current_frames().keys() - known and time.monotonic() < deadline:
        time.sleep(0.001)


@contextmanager
def _failing_to(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rattler's exceptions have no common base
        raise CannotRunError(f"could not {action}: {error}") from error


def _channel() -> Channel:
    """rattler reads its own settings, but not conda's `channel_alias`."""
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    condarc = Path(os.environ.get("CONDARC", Path.home() / ".condarc"))
    if not alias and condarc.is_file():
        alias = (yaml.safe_load(condarc.read_bytes()) or {}).get("channel_alias")
    config = ChannelConfig(alias.rstrip("/") + "/") if alias else ChannelConfig()
    return Channel("conda-forge", config)


def _settings() -> Config:
    return Config.load_from_default_locations("pixi")


def _query(specs: Sequence[str], cache: Path) -> list[RepoDataRecord]:
    async def ask() -> list[RepoDataRecord]:
        gateway = Gateway.from_config(_settings(), cache_dir=cache)
        found = await gateway.query([_channel()], _SUBDIRS, specs, recursive=False)
        return [record for records in found for record in records]

    with _failing_to("list conda-forge's packages"):
        return sorted(asyncio.run(ask()), key=lambda record: (record.version, record.build_number))


def _package(record: RepoDataRecord) -> Package:
    return Package(
        "conda-forge",
        record.name.normalized,
        str(record.version),
        f"{record.subdir}/{record.file_name}",
        (record.sha256 or b"").hex(),
        record.size or 0,
    )


def _cuda_of(record: RepoDataRecord) -> tuple[int, int] | None:
    for dependency in record.depends:
        if match := re.match(r"(?:cudatoolkit|cuda-version) \D*(\d+)(?:\.(\d+))?", dependency):
            return int(match[1]), int(match[2] or 0)
    return None


def cudnn_releases(cache: Path) -> dict[Release, list[Package]]:
    records = _query(["cudnn", "libcudnn", "libcudnn-dev"], cache)
    exact = {f"{each.name.normalized} {each.version} {each.build}": each for each in records}

    def parts(record: RepoDataRecord) -> list[Package]:
        """Newer releases are a metapackage over libcudnn-dev and libcudnn."""
        inner = [exact[spec] for spec in record.depends if spec in exact]
        return [_package(record), *(part for each in inner for part in parts(each))]

    # Of several builds for one major version of CUDA, the one for the newest minor comes last.
    return {
        Release(version, cuda[0]): parts(record)
        for record in sorted(records, key=lambda record: _cuda_of(record) or ())
        if record.name.normalized == "cudnn"
        and (version := parse_version(str(record.version)))
        and (cuda := _cuda_of(record))
    }


def resolve(specs: Sequence[str], cache: Path) -> list[Package]:
    """The packages that `specs` need, with their dependencies."""
    with _failing_to(f"find {' '.join(specs)} on conda-forge"):
        solving = solve(
            [_channel()],
            specs,
            gateway=Gateway.from_config(_settings(), cache_dir=cache),
            platforms=_SUBDIRS,
            virtual_packages=VirtualPackage.detect(),
        )
        return sorted(map(_package, asyncio.run(solving)), key=lambda package: package.name)


class _CountingWriter:
    def __init__(self, file: BinaryIO, total: int, on_progress: OnProgress) -> None:
        self._file, self._total, self._on_progress = file, total, on_progress

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._on_progress(self._file.tell(), self._total)


def _client() -> Client:
    return Client.from_config(_settings(), timeout=3600)


def _url(package: Package) -> str:
    return f"{_channel().base_url.rstrip('/')}/{package.file}"


def file_names(package: Package) -> list[str]:
    async def read() -> list[str]:
        archive = await PackageArchive.from_url(_client(), _url(package))
        return [str(each.relative_path) for each in (await archive.paths_json()).paths]

    with _failing_to(f"read {package.file} from conda-forge"):
        return asyncio.run(read())


def read_files(package: Package, names: re.Pattern[str]) -> dict[str, bytes]:
    """Some of a package's files. A .tar.bz2 has no index, so rattler downloads all of it."""

    async def read() -> dict[str, bytes | None]:
        archive = await PackageArchive.from_url(_client(), _url(package))
        listed = (str(each.relative_path) for each in (await archive.paths_json()).paths)
        return await archive.read_files(list(filter(names.fullmatch, listed)))

    with _failing_to(f"read {package.file} from conda-forge"):
        return {name: content for name, content in asyncio.run(read()).items() if content}


def download(package: Package, folder: Path, on_progress: OnProgress) -> Path:
    path = folder / Path(package.file).name
    with _failing_to(f"download {path.name} from conda-forge"), path.open("wb") as file:
        writer = _CountingWriter(file, package.size, on_progress)
        asyncio.run(download_to_writer(_client(), _url(package), writer))
    return path


def unpack(archive: Path, folder: Path) -> None:
    """Unpacks with no prefix replacement: the packages that we use find their files relatively."""
    with _failing_to(f"unpack {archive.name}"):
        extract(archive, folder)
