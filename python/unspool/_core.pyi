import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

# A DLPack capsule, an array that offers DLPack's table of C functions, or None if it is left out.
_Array: TypeAlias = object
_Shape: TypeAlias = tuple[int, ...]
_Text: TypeAlias = str | None

version: str

class Error(RuntimeError): ...
class UnsupportedError(Error): ...

class Cell(enum.Enum):
    relu = 0
    tanh = 1
    lstm = 2
    gru = 3
    layer_norm_lstm = 4
    layer_norm_gru = 5

class Context:
    def __init__(
        self,
        stream: int,
        lender: object,
        threads: int,
        engine: str = "",
        tf32: bool = False,
        deterministic: bool = False,
        tune: bool | None = None,
    ) -> None: ...

class Tape:
    def __init__(self, bytes: _Array = None) -> None: ...

class Weights:
    def __init__(self, members: list[_Array], bidirectional: bool) -> None: ...
    @staticmethod
    def of_module(
        flat: Sequence[_Array], cell: Cell, bidirectional: bool, bias: bool, projected: bool
    ) -> Weights: ...
    def packed_size(self) -> int: ...
    def packed(self, buffer: _Array, stream: int) -> Weights: ...
    def offsets(self, buffer: _Array) -> list[int]: ...

class RnnCall:
    def __init__(
        self,
        cell: Cell,
        x: _Array,
        weights: Weights,
        h0: _Array = None,
        c0: _Array = None,
        lengths_array: _Array = None,
        resets: _Array = None,
        lengths: list[int] | None = None,
        batch_first: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        seed_array: _Array = None,
        epsilon: float = 0.0,
    ) -> None: ...
    @staticmethod
    def run(
        cell: Cell,
        bidirectional: bool,
        bias: bool,
        projected: bool,
        epsilon: float,
        context: Context,
        tape: Tape | None,
        empty: Callable[[_Shape, _Shape, Any], Any],
        dtype: object,
        share: Callable[[Any], _Array] | None,
        x: _Array,
        h0: _Array,
        c0: _Array,
        lengths: _Array,
        resets: _Array,
        flat: Sequence[_Array],
    ) -> tuple[Any, Any, Any]: ...
    def shapes(self) -> tuple[_Shape, _Shape, _Shape]: ...
    def forward(
        self, context: Context, tape: Tape | None, y: _Array, h: _Array, c: _Array
    ) -> None: ...
    def backward(
        self,
        context: Context,
        tape: Tape,
        y: _Array,
        dy: _Array,
        dh: _Array,
        dc: _Array,
        dx: _Array,
        dh0: _Array,
        dc0: _Array,
        packed: _Array,
    ) -> None: ...

class AttentionCall:
    def __init__(
        self,
        q: _Array,
        k: _Array,
        v: _Array,
        mask: _Array = None,
        causal: bool = False,
        scale: float | None = None,
        dropout: float = 0.0,
        seed_array: _Array = None,
        seed: int = 0,
        left: int | None = None,
        right: int | None = None,
        q_lengths: list[int] | None = None,
        kv_lengths: list[int] | None = None,
        q_lengths_array: _Array = None,
        kv_lengths_array: _Array = None,
        segments: _Array = None,
    ) -> None: ...
    def shape(self) -> _Shape: ...
    def heads_inside(self) -> tuple[bool, bool, bool]: ...
    def forward(self, context: Context, tape: Tape | None, out: _Array) -> None: ...
    def backward(
        self,
        context: Context,
        tape: Tape,
        out: _Array,
        dout: _Array,
        dq: _Array,
        dk: _Array,
        dv: _Array,
    ) -> None: ...

# The bytes of a plain tape: so many for each row, and so many more.
def rnn_tape_size(
    cell: Cell, itemsize: int, hidden: int, projection: int, layers: int, bidirectional: bool
) -> tuple[int, int]: ...
def attention_tape_size(itemsize: int) -> tuple[int, int]: ...
def xla_handlers(on_gpu: bool) -> dict[str, object]: ...
def info() -> tuple[
    _Text, tuple[_Text, _Text, _Text, _Text, _Text], list[str], dict[str, _Text]
]: ...
def last_engine() -> str: ...
def add_library_folder(folder: str, /) -> None: ...
def is_capturing(stream: int, /) -> bool: ...
def is_pinned(array: _Array, /) -> bool: ...
def wait(gpu: int, /) -> None: ...
