"""Where glibc's loader looks for a library, in its order."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cudnn_matrix.analysis.binaries import read_binary
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import attempt

LIBRARY_PATH = "LD_LIBRARY_PATH"
PRELOAD = "LD_PRELOAD"
_MULTIARCH = sysconfig.get_config_var("MULTIARCH") or "x86_64-linux-gnu"
_DEFAULT_FOLDERS = (f"/usr/lib/{_MULTIARCH}", "/usr/lib64", "/usr/lib")


@dataclass(frozen=True)
class Place:
    folder: Path
    # What puts the folder on the search path.
    cause: str


@dataclass(frozen=True)
class Requester:
    """A file that links or opens libraries."""

    needed: Sequence[str] = ()
    rpath: Sequence[Place] = ()
    runpath: Sequence[Place] = ()

    @staticmethod
    @cache
    def of(file: Path) -> "Requester":
        """One that cannot be read asks for nothing: the probe reports it."""
        try:
            binary = read_binary(file, symbols=False)
        except CannotRunError:
            return Requester()

        def places(entries: Iterable[str], tag: str) -> list[Place]:
            folders = (re.sub(r"\$\{?ORIGIN\}?", lambda _: str(file.parent), e) for e in entries)
            return [Place(real(each), f"the {tag} of {file.name}") for each in folders]

        # A RUNPATH cancels the same file's RPATH.
        rpath = [] if binary.runpath else places(binary.rpath, "RPATH")
        return Requester(binary.needed, rpath, places(binary.runpath, "RUNPATH"))


def real(folder: str | Path) -> Path:
    return Path(os.path.realpath(folder))


@dataclass(frozen=True)
class Loader:
    library_path: Sequence[Place]
    # What the process holds already, by the names that it answers to.
    loaded: Mapping[str, Place]
    cached: Mapping[str, Place]
    defaults: Sequence[Place]

    @classmethod
    def of_this_shell(cls) -> "Loader":
        value = os.environ.get(LIBRARY_PATH, "")
        entries = re.split("[:;]", value) if value else []
        ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
        listing = attempt([ldconfig, "-p"]).stdout if ldconfig else ""
        rows = re.findall(r"^\s*(lib(?:cu|nvrtc)\S*) .*=> (.+)/", listing, re.M)
        loader = cls(
            [Place(real(each), LIBRARY_PATH) for each in entries],
            {},
            {name: Place(real(folder), "the loader's cache") for name, folder in reversed(rows)},
            [Place(real(each), "the loader's default path") for each in _DEFAULT_FOLDERS],
        )
        return loader.after(filter(Path.is_absolute, map(Path, preloads())), PRELOAD)

    def after(self, files: Iterable[Path], cause: str) -> "Loader":
        """The loader of a process that has opened these by their paths."""
        loaded = dict(self.loaded)
        for file in filter(os.path.isfile, files):
            # It answers to its SONAME, which is its name with the major alone or with all of it.
            for name in (file.name, re.sub(r"(\.so\.\d+).*", r"\1", real(file).name)):
                loaded.setdefault(name, Place(real(file.parent), cause))
        return replace(self, loaded=loaded)

    def with_first(self, folders: Iterable[Path]) -> "Loader":
        first = [Place(each, LIBRARY_PATH) for each in folders]
        return replace(self, library_path=[*first, *self.library_path])

    def find(self, name: str, by: Requester, inherited: Sequence[Place] = ()) -> Place | None:
        """`inherited` is the program's RPATH, which unlike a RUNPATH serves its libraries too."""
        if name in self.loaded:
            return self.loaded[name]
        first = [] if by.runpath else [*by.rpath, *inherited]
        cached = [self.cached[name]] if name in self.cached else []
        return holding(name, [*first, *self.library_path, *by.runpath, *cached, *self.defaults])


def preloads() -> list[str]:
    return os.environ.get(PRELOAD, "").replace(":", " ").split()


def holding(name: str, places: Iterable[Place]) -> Place | None:
    return next((each for each in places if os.path.isfile(each.folder / name)), None)
