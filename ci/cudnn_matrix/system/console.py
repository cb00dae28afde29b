"""Tells the user what is going on. Standard output is left to results."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

OnProgress = Callable[[int, int], None]

_bars_lock = threading.Lock()


def say(message: str) -> None:
    # One write, so that the lines of several threads stay apart.
    print(f"cudnn-matrix: {message}\n", end="", file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, things: str) -> Iterator[OnProgress]:
    """Yields a callback for (done, in all): a bar on a terminal, a line now and then in a log."""
    due = 0.0

    def log(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 10
            say(f"{title}: {done} of {total} {things}")

    with _bar(title, lambda done, total: f"{done} of {total} {things}") as bar:
        yield bar or log


@contextmanager
def download_progress(title: str) -> Iterator[OnProgress]:
    """As `progress`, for bytes. A log gets a line for each quarter of a large download."""
    say(f"downloading {title}")
    quarters_shown = 0

    def log(done: int, total: int) -> None:
        nonlocal quarters_shown
        if total >= 5e7 and 4 * done // total > quarters_shown:
            quarters_shown = 4 * done // total
            say(f"  {done / total:4.0%} of {total / 1e6:.0f} MB")

    with _bar(
        "downloading", lambda done, total: f"{done / 1e6:.0f} of {total / 1e6:.0f} MB"
    ) as bar:
        yield bar or log


@contextmanager
def _bar(title: str, count: Callable[[int, int], str]) -> Iterator[OnProgress | None]:
    """None where there is no terminal. Threads may each show one at the same time."""
    with _bars_lock:
        bars = _bars()
        if bars:
            task = bars.add_task(title, total=None, count="")
            bars.start()
    if not bars:
        yield None
        return
    try:
        yield lambda done, total: bars.update(
            task, completed=done, total=total or None, count=count(done, total)
        )
    finally:
        with _bars_lock:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()


@cache
def _bars() -> "Progress | None":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    if not (console := Console(stderr=True, soft_wrap=True)).is_terminal:
        return None
    title, count = (
        TextColumn(f"{{task.{each}}}", markup=False) for each in ("description", "fields[count]")
    )
    columns = title, BarColumn(), count, TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False)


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
