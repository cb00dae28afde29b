"""Problems as sizes alone, of which both our table of limits and the real cuDNN can be asked."""

from dataclasses import dataclass
from typing import NamedTuple

from unspool import _core


class Refusals(NamedTuple):
    table: str | None
    library: str | None


@dataclass(frozen=True)
class RnnProblem:
    algorithm: str = "standard"
    dtype: str = "float32"
    tf32: bool = False
    training: bool = True
    cell: _core.Cell = _core.Cell.lstm
    steps: int = 5
    batch: int = 3
    input: int = 6
    hidden: int = 8
    projection: int = 0
    layers: int = 1
    directions: int = 1
    bias: bool = True
    lengths: tuple = ()

    def ask(self):
        return Refusals(*_core.audit_rnn(self, self.algorithm))


@dataclass(frozen=True)
class AttentionProblem:
    """A bound that cuts nothing is `queries` on the left, and `keys` on the right."""

    architecture: int
    dtype: str
    training: bool
    queries: int
    keys: int
    size: int
    value_size: int
    left: int
    right: int
    batch: int = 2
    heads: int = 4
    kv_heads: int = 4
    q_lengths: tuple = ()
    kv_lengths: tuple = ()
    masked: bool = False
    dropout: float = 0.0

    def ask(self):
        return Refusals(*_core.audit_attention(self, self.architecture))


def rnn_algorithms():
    """Those that this build has."""

    def exists(name):
        try:
            return RnnProblem(name).ask()
        except ValueError:
            return None

    names = ("standard", "persist_static", "persist_dynamic", "persist_static_small_h")
    return list(filter(exists, names))
