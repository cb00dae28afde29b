"""Runs the project's commands: none outlives its time, and `watch` tells which cuDNN one mapped.

The dynamic loader logs what each process opens, so even the briefest child is seen. A child that
drops the loader's variables is looked up twice a second instead.
"""

import marshal
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from select import select

import psutil

from cudnn_matrix.system.errors import CannotRunError, MachineError
from cudnn_matrix.system.files import require_space, tail
from cudnn_matrix.system.process import Command, Env, stopping

_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
_POLL_SECONDS = 0.5
# A program does not bring these on itself, as it does a crash.
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGXFSZ)
# auditwheel adds a hash to the name of a bundled copy.
_CUDNN_FILE = re.compile(
    r"libcudnn(_(ops|adv|cnn|graph|engines|heuristic|ext)\w*)?(-[0-9a-f]+)?\.so(\.\d+)*"
)


@dataclass(frozen=True)
class Ending:
    # None if it was killed at the time-out.
    status: int | None
    seconds: float
    # The files of cuDNN that it mapped, and whether it asked for one at run time.
    mapped: frozenset[Path] = frozenset()
    dlopened: bool = False
    # Its programs and their other libraries.
    binaries: frozenset[Path] = frozenset()

    def __str__(self) -> str:
        if self.status is None:
            return f"was killed, with its children, at the time-out of {self.seconds:g} s"
        if self.status < 0:
            return f"died of signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with {self.status}"


def supervise(
    command: Command,
    env: Env,
    cwd: Path,
    log: Path | None,
    timeout: float = math.inf,
    poll: Callable[[int], None] = lambda supervisor: None,
) -> Ending:
    """Runs with `env` added to ours. All output is appended to `log`, or without one is our own.

    An ending that is the machine's doing is raised, so that no caller blames the project for it.
    """
    if stopping.is_set():
        raise KeyboardInterrupt
    sys.stdout.flush()
    deadline = time.monotonic() + timeout
    ours, theirs = socket.socketpair()
    with ours, theirs, ExitStack() as stack:
        supervisor = subprocess.Popen(
            [*_SUPERVISOR, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            cwd=cwd,
            stdin=subprocess.DEVNULL if log else None,
            stdout=stack.enter_context(log.open("ab")) if log else None,
            stderr=subprocess.STDOUT if log else None,
        )
        theirs.close()
        stack.callback(supervisor.wait)
        stack.callback(ours.close)
        request = list(map(str, command)), {**os.environ, **env}, list(map(str, sys.path))
        ours.sendall(marshal.dumps(request))
        while not (ended := select([ours], [], [], _POLL_SECONDS)[0]):
            if stopping.is_set() or time.monotonic() > deadline:
                break
            poll(supervisor.pid)
        answer = ours.recv(4096) if ended else None
    if stopping.is_set():
        raise KeyboardInterrupt
    if answer == b"":
        raise MachineError(f"the process that watched {command[0]} was killed")
    if isinstance(outcome := marshal.loads(answer) if answer else (None, timeout), str):
        raise CannotRunError(f"cannot run {command[0]}: {outcome}")
    ending = Ending(*outcome)
    if ending.status == 0:
        require_space()
    else:
        require_space(cwd, *([log.parent] if log else []), failure=tail(log) if log else None)
    if -(ending.status or 0) in _FROM_OUTSIDE:
        cause = "somebody ended it, or it met a limit of this machine's memory or files"
        raise MachineError(f"{command[0]} {ending}: {cause}")
    return ending


def watch(command: Command, env: Env, cwd: Path, log: Path | None, timeout: float) -> Ending:
    """Like `supervise`, and tells what the command and its children mapped."""
    polled: set[str] = set()
    with tempfile.TemporaryDirectory() as folder:
        logging = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder}/ld"}

        def poll(supervisor: int) -> None:
            polled.update(_unlogged_cudnn(supervisor, logging["LD_DEBUG_OUTPUT"]))

        ending = supervise(command, {**env, **logging}, cwd, log, timeout, poll)
        text = "\n".join(os.fsdecode(each.read_bytes()) for each in Path(folder).iterdir())
    files = {cwd / name for name in {*re.findall(r"calling init: (.*)", text), *polled}}
    cudnn = {each for each in files if _CUDNN_FILE.fullmatch(each.name)}
    programs = {
        cwd / (name if "/" in name else shutil.which(name, path=env.get("PATH")) or name)
        for name in set(re.findall(r"initialize program: (.+)", text))
    }
    return replace(
        ending,
        mapped=frozenset(each.resolve() for each in cudnn),
        dlopened=bool(polled or re.search(r"opening file=.*libcudnn", text)),
        binaries=frozenset(files - cudnn | programs),
    )


def _unlogged_cudnn(supervisor: int, loader_log: str) -> Iterator[str]:
    with suppress(psutil.Error):
        for process in psutil.Process(supervisor).children(recursive=True):
            with suppress(psutil.Error):
                if process.environ().get("LD_DEBUG_OUTPUT") != loader_log:
                    paths = (each.path for each in process.memory_maps())
                    yield from (each for each in paths if _CUDNN_FILE.fullmatch(Path(each).name))
