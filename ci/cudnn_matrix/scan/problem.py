"""What a rule finds in one file, for one release."""

from typing import NamedTuple


class Problem(NamedTuple):
    line: int
    rule: str
    message: str
    symbol: str = "CUDNN_VERSION"
    # A false alarm costs more than a miss, so what is unsure becomes a note.
    sure: bool = True
    # Whether the finding shows its line.
    quoted: bool = False
