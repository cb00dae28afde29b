"""What the header rules report."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, order=True)
class Finding:
    path: str
    line: int
    rule: str
    message: str
    # The files from `path` to the one at fault, each included by the one before.
    chain: tuple[str, ...]


def shown(path: Path, root: Path) -> str:
    """A path as findings give it: relative to the tree, if it lies within."""
    path = Path(os.path.normpath(path))
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def library_of(header: str, libraries: tuple[str, ...]) -> str | None:
    """Which of `libraries` a header belongs to: glog/logging.h and glog.h are glog's."""
    path = Path(header)
    return next((name for name in libraries if name in (*path.parts[:-1], path.stem)), None)
