"""What shared libraries and programs link and export."""

import ctypes
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from cudnn_matrix.analysis.findings import Finding, shown, skipped
from cudnn_matrix.system.errors import CannotRunError

MAX_MEMBER_GIB = 4
_LIBRARY_NAME = re.compile(r".+\.so(\.\d+)*")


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
    name = name or str(path)
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            dynamic = [each for each in elf.iter_segments() if isinstance(each, DynamicSegment)]
            tags = [tag for each in dynamic for tag in each.iter_tags()]
            table = list(_symbols(elf)) if symbols else []
    except (ELFError, OSError, ValueError, OverflowError, AssertionError) as error:
        raise CannotRunError(f"{name} is not a whole ELF file: {error}") from error

    def tagged(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if hasattr(tag, kind)]

    rpath, runpath = ([d for v in tagged(t) for d in v.split(":")] for t in ("rpath", "runpath"))
    return Binary(name, tagged("needed"), rpath, runpath, table)


def _symbols(elf: ELFFile) -> Iterator[Symbol]:
    for table in elf.iter_sections("SHT_DYNSYM"):
        assert isinstance(table, SymbolTableSection)
        for each in table.iter_symbols():
            binding, section = each["st_info"]["bind"], each["st_shndx"]
            visible = each["st_other"]["visibility"] in ("STV_DEFAULT", "STV_PROTECTED")
            # The names of symbol versions are listed as absolute symbols.
            if visible and binding != "STB_LOCAL" and section != "SHN_ABS":
                yield Symbol(_demangled(each.name), section != "SHN_UNDEF", binding != "STB_GLOBAL")


def _demangled(name: str) -> str:
    runtime = _cxx_runtime()
    if name.startswith("_Z") and (text := runtime.__cxa_demangle(name.encode(), None, None, None)):
        name = ctypes.string_at(text).decode(errors="replace")
        runtime.free(text)
    return name


@cache
def _cxx_runtime() -> ctypes.CDLL:
    runtime = ctypes.CDLL("libstdc++.so.6")
    runtime.__cxa_demangle.restype = ctypes.POINTER(ctypes.c_char)
    return runtime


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
    """Those that link a library whose name begins so."""
    for file in files:
        with suppress(CannotRunError):
            if any(each.startswith(prefix) for each in read_binary(file, symbols=False).needed):
                yield file
