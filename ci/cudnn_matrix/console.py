"""Tells the user what is going on. Standard output is left to results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

OnProgress = Callable[[int, int], None]


def say(message: str) -> None:
    print(f"cudnn-matrix: {message}", file=sys.stderr, flush=True)


@contextmanager
def download_progress(title: str) -> Iterator[OnProgress]:
    """Yields a callback for (bytes done, bytes in all): a bar on a terminal, lines in a log."""
    say(f"downloading {title}")
    console = Console(stderr=True)
    if console.is_terminal:
        columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
        with Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total or None)
        return

    quarters_shown = 0

    def log(done: int, total: int) -> None:
        nonlocal quarters_shown
        if total >= 5e7 and 4 * done // total > quarters_shown:
            quarters_shown = 4 * done // total
            say(f"  {done / total:4.0%} of {total / 1e6:.0f} MB")

    yield log


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Holds the lock beside `path`, saying so if it must wait. The kernel frees it on a kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"waiting for another process to finish with {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
