"""Lets a step be skipped while its inputs stay the same."""

import hashlib
from pathlib import Path


class Stamp:
    """A file that holds a digest of the inputs with which a step last finished."""

    def __init__(self, path: Path, *inputs: object) -> None:
        self._path = path
        self._digest = hashlib.sha256(repr(inputs).encode()).hexdigest()

    def is_current(self) -> bool:
        return self._path.is_file() and self._path.read_text() == self._digest

    def write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(self._digest)
