"""Finds the arrays in a folder, and reads them in pieces. Nothing here can unpickle."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from cudnn_matrix.release.results import Count
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import all_files

MAX_ARRAYS = 10_000
# The folder in which recorder/sitecustomize.py leaves the outputs of modules.
LAYERS = ".layers"

_MAX_HEADER = 100 * 2**20
_SAFETENSORS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# The types that NumPy lacks: what holds their bits, and how many of those follow the point.
_SHORT_FLOATS = {"bfloat16": ("<u2", 7), "float8_e4m3": ("u1", 3), "float8_e5m2": ("u1", 2)}


@dataclass(frozen=True)
class Array:
    path: Path
    offset: int
    shape: tuple[int, ...]
    type: str
    stored_as: np.dtype[Any]
    by_columns: bool = False
    is_layer: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def epsilon(self) -> float:
        """The relative distance between neighbouring values, or 0 if they are no floats."""
        if self.type in _SHORT_FLOATS:
            return 2.0 ** -_SHORT_FLOATS[self.type][1]
        return float(np.finfo(self.stored_as).eps) if self.stored_as.kind in "fc" else 0

    def __str__(self) -> str:
        return f"{self.type}{list(self.shape)}"

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Those elements, counted along the rows, in a type that NumPy computes with."""
        if self.by_columns:
            whole = np.memmap(self.path, self.stored_as, "r", self.offset, self.shape, "F")
            bits = np.asarray(whole.flat[start:stop])
        else:
            offset = self.offset + start * self.stored_as.itemsize
            bits = np.fromfile(self.path, self.stored_as, stop - start, offset=offset)
        match self.type:
            case "bfloat16":
                return (bits.astype(np.uint32) << 16).view(np.float32)
            case "float8_e5m2":
                return (bits.astype(np.uint16) << 8).view(np.float16)
            case "float8_e4m3":
                # Put in a float16's places, its exponent has a bias that is too large by 8.
                wide = bits.astype(np.uint16)
                values = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16) * 256
                return np.where(bits & 0x7F == 0x7F, np.nan, values)
        return bits.astype(bits.dtype.newbyteorder("="), copy=False)


def find_arrays(folder: Path) -> dict[str, Array]:
    """By name, with the layers first and in the order of their calls. Unpacks into `folder`."""
    found: dict[str, Array] = {}
    for path in filter(Path.is_file, all_files(folder)):
        file = path.relative_to(folder)
        try:
            for name, array in _arrays_in(path, file):
                length = array.size * array.stored_as.itemsize
                if path.is_symlink():
                    raise ValueError("it is a link, to what the next run could change: copy it")
                if array.offset + length > array.path.stat().st_size:
                    raise ValueError("it is cut short")
                if found.setdefault(name, array) is not array:
                    raise ValueError(f"there are two arrays named {name}")
                if len(found) > MAX_ARRAYS:
                    raise ValueError(f"there are more than {MAX_ARRAYS:,} arrays")
        except (
            ValueError,
            EOFError,
            RuntimeError,
            TokenError,
            zipfile.BadZipFile,
            zlib.error,
            msgspec.DecodeError,
        ) as error:
            raise CannotRunError(f"cannot read {file}: {error}") from error
    return dict(sorted(found.items(), key=lambda each: not each[1].is_layer))


def _arrays_in(path: Path, file: Path) -> Iterator[tuple[str, Array]]:
    if path.suffix == ".npy":
        yield str(file), _npy(path)
    elif path.suffix == ".npz":
        yield from ((f"{file}:{key}", array) for key, array in _npz(path))
    elif path.suffix == ".safetensors":
        is_layer = file.parts[0] == LAYERS
        for key, array in _safetensors(path, is_layer):
            yield key if is_layer else f"{file}:{key}", array


def _npy(path: Path) -> Array:
    with path.open("rb") as file:
        is_first = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, by_columns, kind = read_header(file)
        if kind.hasobject:
            raise ValueError("it holds pickled objects, which are never opened: save numbers")
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        return Array(path, file.tell(), shape, kind.name, kind, by_columns)


def _npz(path: Path) -> Iterator[tuple[str, Array]]:
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
        if sum(each.file_size for each in members) > shutil.disk_usage(path).free:
            raise ValueError("unpacked, it would not fit in the temporary folder")
        for number, member in enumerate(members):
            unpacked = path.with_name(f"{path.name}.{number}")
            with archive.open(member) as source, unpacked.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            yield member.filename.removesuffix(".npy"), _npy(unpacked)
    path.unlink()


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[Count, ...]
    data_offsets: tuple[Count, Count]


def _safetensors(path: Path, is_layer: bool) -> Iterator[tuple[str, Array]]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER:
            raise ValueError("it does not begin as a safetensors file does")
        header = msgspec.json.decode(file.read(length), type=dict[str, msgspec.Raw])
    header.pop("__metadata__", None)
    for key, text in header.items():
        tensor = msgspec.json.decode(text, type=_Tensor)
        if not (name := _SAFETENSORS.get(tensor.dtype)):
            raise ValueError(f"{key} has the type {tensor.dtype}, which cannot be compared")
        kind = np.dtype(_SHORT_FLOATS[name][0] if name in _SHORT_FLOATS else name)
        start, stop = tensor.data_offsets
        if stop - start != math.prod(tensor.shape) * kind.itemsize:
            raise ValueError(f"the size of {key} does not fit its shape")
        yield key, Array(path, 8 + length + start, tensor.shape, name, kind, is_layer=is_layer)
