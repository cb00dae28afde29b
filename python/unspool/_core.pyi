import enum
from collections.abc import Callable
from typing import TypeAlias

# Arrays are DLPack capsules, or None where one is left out.
_Array: TypeAlias = object
_Shape: TypeAlias = tuple[int, ...]
_Allocate: TypeAlias = Callable[[int], _Array] | None
_Options: TypeAlias = tuple[str, bool, bool, bool | None]
_Text: TypeAlias = str | None

version: str

class Error(RuntimeError): ...
class UnsupportedError(Error): ...

class Cell(enum.Enum):
    relu = 0
    tanh = 1
    lstm = 2
    gru = 3

class Tape: ...

class Weights:
    def __init__(self, members: list[_Array], bidirectional: bool, /) -> None: ...
    def packed_size(self) -> int: ...
    def packed(self, buffer: _Array, stream: int, /) -> Weights: ...
    def offsets(self, buffer: _Array, /) -> list[int]: ...

class RnnCall:
    def __init__(
        self,
        cell: Cell,
        x: _Array,
        weights: Weights,
        h0: _Array,
        c0: _Array,
        lengths: list[int] | None,
        resets: _Array,
        batch_first: bool,
        dropout: float,
        seed: int,
        /,
    ) -> None: ...
    def shapes(self) -> tuple[_Shape, _Shape, _Shape]: ...
    def forward(
        self,
        y: _Array,
        h: _Array,
        c: _Array,
        allocate: _Allocate,
        stream: int,
        options: _Options,
        record: bool,
        /,
    ) -> Tape | None: ...
    def backward(
        self,
        tape: Tape,
        y: _Array,
        dy: _Array,
        dh: _Array,
        dc: _Array,
        dx: _Array,
        dh0: _Array,
        dc0: _Array,
        packed: _Array,
        allocate: _Allocate,
        stream: int,
        /,
    ) -> None: ...

class AttentionCall:
    def __init__(
        self,
        q: _Array,
        k: _Array,
        v: _Array,
        mask: _Array,
        causal: bool,
        left: int | None,
        right: int | None,
        q_lengths: list[int] | None,
        kv_lengths: list[int] | None,
        scale: float | None,
        dropout: float,
        seed: int,
        /,
    ) -> None: ...
    def shape(self) -> _Shape: ...
    def heads_inside(self) -> tuple[bool, bool, bool]: ...
    def forward(
        self, out: _Array, allocate: _Allocate, stream: int, options: _Options, record: bool, /
    ) -> Tape | None: ...
    def backward(
        self,
        tape: Tape,
        out: _Array,
        dout: _Array,
        dq: _Array,
        dk: _Array,
        dv: _Array,
        allocate: _Allocate,
        stream: int,
        /,
    ) -> None: ...

def info() -> tuple[
    _Text, tuple[_Text, _Text, _Text, _Text, _Text], list[str], dict[str, _Text]
]: ...
def last_engine() -> str: ...
def add_library_folder(folder: str, /) -> None: ...
def is_capturing(stream: int, /) -> bool: ...
def is_pinned(array: _Array, /) -> bool: ...
def wait(gpu: int, /) -> None: ...
