"""Tells the user what is going on. Standard output is left to results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

OnProgress = Callable[[int, int], None]


def say(message: str) -> None:
    # One write, so that the lines of several threads stay apart.
    print(f"cudnn-matrix: {message}\n", end="", file=sys.stderr, flush=True)


class Progress:
    """Says how far a long count has come, every few seconds."""

    def __init__(self, title: str, things: str) -> None:
        self._title, self._things = title, things
        self._next = 0.0

    def update(self, done: int, total: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 10
            say(f"{self._title}: {done} of {total} {self._things}")


@contextmanager
def download_progress(title: str) -> Iterator[OnProgress]:
    """Yields a callback for (bytes done, bytes in all): a bar on a terminal, lines in a log."""
    from rich import progress
    from rich.console import Console

    say(f"downloading {title}")
    console = Console(stderr=True)
    if console.is_terminal:
        own = (progress.DownloadColumn(), progress.TransferSpeedColumn())
        columns = (*progress.Progress.get_default_columns(), *own)
        with progress.Progress(*columns, console=console, transient=True) as bar:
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
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"waiting for another process to finish with {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
