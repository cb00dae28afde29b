"""Where glibc's loader looks for a library, in its order."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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

    @classmethod
    def of(cls, file: Path) -> "Requester":
        """One that cannot be read asks for nothing: the probe reports it."""
        try:
            binary = read_binary(file, symbols=False)
        except CannotRunError:
            return cls()

        def places(entries: Iterable[str], tag: str) -> list[Place]:
            folders = (re.sub(r"\$\{?ORIGIN\}?", lambda _: str(file.parent), e) for e in entries)
            return [Place(_real(each), f"the {tag} of {file.name}") for each in folders]

        # A RUNPATH cancels the same file's RPATH.
        rpath = [] if binary.runpath else places(binary.rpath, "RPATH")
        return cls(binary.needed, rpath, places(binary.runpath, "RUNPATH"))


def _real(folder: str | Path) -> Path:
    return Path(os.path.realpath(folder))


class Loader:
    def __init__(self) -> None:
        value = os.environ.get(LIBRARY_PATH, "")
        entries = re.split("[:;]", value) if value else []
        self.library_path = [Place(_real(each), LIBRARY_PATH) for each in entries]
        preloaded = map(Path, re.split("[: ]", os.environ.get(PRELOAD, "")))
        self.preloaded = {
            re.sub(r"(\.so\.\d+).*", r"\1", _real(file).name): Place(_real(file.parent), PRELOAD)
            for file in preloaded
            if file.name.startswith("libcudnn") and file.is_absolute()
        }
        ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
        listing = attempt([ldconfig, "-p"]).stdout if ldconfig else ""
        cached = re.findall(r"^\s*libcudnn\S* .*=> (.+)/", listing, re.M)
        self.system = [
            *(Place(_real(each), "the loader's cache") for each in dict.fromkeys(cached)),
            *(Place(_real(each), "the loader's default path") for each in _DEFAULT_FOLDERS),
        ]

    def find(self, name: str, by: Requester, inherited: Sequence[Place] = ()) -> Place | None:
        """`inherited` is the program's RPATH, which unlike a RUNPATH serves its libraries too."""
        if name in self.preloaded:
            return self.preloaded[name]
        first = [] if by.runpath else [*by.rpath, *inherited]
        return holding(name, [*first, *self.library_path, *by.runpath, *self.system])


def holding(name: str, places: Iterable[Place]) -> Place | None:
    return next((each for each in places if os.path.isfile(each.folder / name)), None)
