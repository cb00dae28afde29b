"""Runs other programs."""

import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cudnn_matrix.system.errors import CannotRunError, MatrixError
from cudnn_matrix.system.files import require_space

Command = Sequence[str | Path]
Env = Mapping[str, str]

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# Set on an interrupt, which only the main thread receives.
stopping = threading.Event()


def attempt(
    command: Command, *, env: Env | None = None, cwd: Path | None = None, capture: bool = True
) -> subprocess.CompletedProcess[str]:
    """Runs a command with `env` added to ours, and leaves its exit status to the caller."""
    if stopping.is_set():
        raise KeyboardInterrupt
    sys.stdout.flush()
    try:
        return subprocess.run(
            command,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            # What was typed or piped is for the commands that the user sees.
            stdin=subprocess.DEVNULL if capture else None,
            capture_output=capture,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise CannotRunError(f"cannot run {command[0]}: {error.strerror}") from error


def run(
    command: Command,
    *,
    env: Env | None = None,
    cwd: Path | None = None,
    capture: bool = True,
    blame: type[MatrixError] = CannotRunError,
) -> str:
    """Returns what a command printed, or raises `blame` if it failed."""
    done = attempt(command, env=env, cwd=cwd, capture=capture)
    if done.returncode:
        require_space(failure=done.stdout + done.stderr if capture else None)
        shown = shlex.join(map(str, command))
        output = f":\n{done.stdout}{done.stderr}".rstrip() if capture else ""
        raise blame(f"`{shown}` exited with {done.returncode}{output}")
    return done.stdout or ""


@contextmanager
def interruptible(signals: Iterable[int] = _ENDING_SIGNALS) -> Iterator[None]:
    """Makes each signal that asks us to end a KeyboardInterrupt, and ends our children with us."""

    def interrupt(*_: object) -> None:
        stopping.set()
        _end_children()
        raise KeyboardInterrupt

    # One that is ignored, as under nohup, stays so.
    numbers = [each for each in signals if signal.getsignal(each) != signal.SIG_IGN]
    former = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)


def _end_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            # A supervisor must stay to end what is orphaned.
            if not any(word.endswith("/supervisor.py") for word in child.cmdline()):
                child.terminate()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def prepended(variable: str, folders: Iterable[Path]) -> dict[str, str]:
    """The setting that puts `folders` first in a search path such as PATH."""
    entries = [*map(str, folders), *os.environ.get(variable, "").split(os.pathsep)]
    return {variable: os.pathsep.join(dict.fromkeys(filter(None, entries)))}


def tools_folder() -> Path:
    """Where the CMake and Ninja installed with this tool lie."""
    return Path(sysconfig.get_path("scripts"))
