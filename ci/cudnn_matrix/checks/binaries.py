"""What shared libraries and programs link and export, as binutils' readelf tells it."""

import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.checks.findings import Finding, shown, skipped
from cudnn_matrix.errors import CannotRunError
from cudnn_matrix.process import attempt

MAX_MEMBER_GIB = 4
_FILES_A_CALL = 500
_LIBRARY_NAME = re.compile(r".+\.so(\.\d+)*")
_SYMBOL = re.compile(
    r"^ *\d+: \w+ +\w+ \w+ +(GLOBAL|WEAK|UNIQUE) +(?:DEFAULT|PROTECTED) +(\w+) ([^@\n]+)", re.M
)


@dataclass(frozen=True)
class Symbol:
    name: str
    defined: bool
    weak: bool


@dataclass(frozen=True)
class Binary:
    name: str
    needed: list[str]
    rpath: list[str]
    runpath: list[str]
    symbols: list[Symbol]


def is_library(path: Path) -> bool:
    return _LIBRARY_NAME.fullmatch(path.name) is not None


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def read_binary(path: Path, name: str = "", *, symbols: bool = True) -> Binary:
    options = ["--wide", "--dynamic", *(["--dyn-syms", "--demangle"] if symbols else [])]
    done = attempt(["readelf", *options, path.absolute()], env={"LC_ALL": "C"})
    if done.returncode or "Error:" in done.stderr:
        cause = done.stderr.strip().rpartition("Error: ")[2]
        raise CannotRunError(f"{name or path} is not a whole ELF file: {cause}")

    def tagged(tag: str) -> list[str]:
        return re.findall(rf"\({tag}\) .*?\[(.*)\]$", done.stdout, re.M)

    rpath, runpath = ([d for v in tagged(t) for d in v.split(":")] for t in ("RPATH", "RUNPATH"))
    table = [
        Symbol(text, section != "UND", binding != "GLOBAL")
        for binding, section, text in _SYMBOL.findall(done.stdout)
        # The names of symbol versions are listed as absolute symbols.
        if section != "ABS"
    ]
    return Binary(name or str(path), tagged("NEEDED"), rpath, runpath, table)


def binaries_among(files: Iterable[Path], root: Path) -> Iterator[Binary | Finding]:
    """Each shared library once, whatever links to it, or why it was skipped."""
    libraries = sorted(filter(is_library, files), key=Path.is_symlink, reverse=True)
    for path in {path.resolve(): path for path in libraries}.values():
        try:
            if is_elf(path):
                yield read_binary(path, shown(path, root))
        except (CannotRunError, OSError) as error:
            yield skipped(shown(path, root), str(error))


def binaries_in(file: Path) -> Iterator[Binary | Finding]:
    """A library or program itself, or the libraries of a wheel."""
    if is_elf(file):
        yield read_binary(file, file.name)
        return
    for name, member in wheel_members(file, _LIBRARY_NAME):
        if member is None:
            yield skipped(name, f"it unpacks to more than {MAX_MEMBER_GIB} GiB")
        elif is_elf(member):
            yield read_binary(member, name)


def wheel_members(wheel: Path, names: re.Pattern[str]) -> Iterator[tuple[str, Path | None]]:
    """Unpacks the members so named, one at a time. One that is too large has no file."""
    try:
        with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "member")
            for member in archive.infolist():
                if not names.fullmatch(member.filename):
                    continue
                fits = member.file_size <= MAX_MEMBER_GIB << 30
                if fits:
                    with archive.open(member) as packed, copy.open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
                yield member.filename, copy if fits else None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise CannotRunError(
            f"{wheel} is not a folder, a shared library or a whole wheel: {error}"
        ) from error


def needing(files: Sequence[Path], prefix: str) -> Iterator[Path]:
    """Those that link a library whose name begins so. An environment has thousands."""
    for start in range(0, len(files), _FILES_A_CALL):
        # readelf names each file only if it is given several.
        batch = map(str, files[start : start + _FILES_A_CALL])
        command = ["readelf", "--dynamic", *batch, sys.executable]
        for section in attempt(command, env={"LC_ALL": "C"}).stdout.split("\nFile: ")[1:]:
            if f"Shared library: [{prefix}" in section:
                yield Path(section.partition("\n")[0])
