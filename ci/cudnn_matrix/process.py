"""Runs other programs."""

import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cudnn_matrix.errors import CannotRunError, MatrixError

Command = Sequence[str | Path]
Env = Mapping[str, str]

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")


def attempt(
    command: Command, *, env: Env | None = None, cwd: Path | None = None, capture: bool = True
) -> subprocess.CompletedProcess[str]:
    """Runs a command with `env` added to ours, and leaves its exit status to the caller."""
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
        shown = shlex.join(map(str, command))
        output = f":\n{done.stdout}{done.stderr}".rstrip() if capture else ""
        raise blame(f"`{shown}` exited with {done.returncode}{output}")
    return done.stdout or ""


def logged(command: Command, log: Path, *, env: Env, cwd: Path) -> int:
    """Runs a command with all its output appended to `log`, and returns its exit status."""
    with log.open("ab") as file:
        return subprocess.call(
            command, env={**os.environ, **env}, cwd=cwd, stdout=file, stderr=subprocess.STDOUT
        )


def cores() -> int:
    return len(os.sched_getaffinity(0))


def prepended(variable: str, folders: Iterable[Path]) -> dict[str, str]:
    """The setting that puts `folders` first in a search path such as PATH."""
    entries = [*map(str, folders), *os.environ.get(variable, "").split(os.pathsep)]
    return {variable: os.pathsep.join(dict.fromkeys(filter(None, entries)))}


def tools_folder() -> Path:
    """Where the CMake and Ninja installed with this tool lie."""
    return Path(sysconfig.get_path("scripts"))
