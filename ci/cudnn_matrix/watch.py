"""Runs a command under watch: which cuDNN files it maps, and that none of it outlives its time.

The dynamic loader logs what each process opens, so even the briefest child is seen. A child that
drops the loader's variables is seen in /proc instead.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.errors import CannotRunError
from cudnn_matrix.process import Command, Env

# Set on an interrupt, which only the main thread receives.
stopping = threading.Event()

_POLL_SECONDS = 0.5
# auditwheel adds a hash to the name of a bundled copy.
_CUDNN_FILE = re.compile(
    r"libcudnn(_(ops|adv|cnn|graph|engines|heuristic|ext)\w*)?(-[0-9a-f]+)?\.so(\.\d+)*"
)


@dataclass(frozen=True)
class Ending:
    # None if it was killed at the time-out.
    status: int | None
    seconds: float
    mapped: frozenset[Path]

    def __str__(self) -> str:
        if self.status is None:
            return f"was killed, with its children, at the time-out of {self.seconds:g} s"
        if self.status < 0:
            return f"died of signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with {self.status}"


def watch(command: Command, env: Env, cwd: Path, timeout: float, log: Path | None) -> Ending:
    """Runs with `env` added to ours. All output goes to `log`, or without one to our own."""
    if stopping.is_set():
        raise KeyboardInterrupt
    sys.stdout.flush()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            start = time.perf_counter()
            child = subprocess.Popen(
                command,
                env={**os.environ, **env, "LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder}/ld"},
                cwd=cwd,
                stdin=subprocess.DEVNULL if log else None,
                stdout=stack.enter_context(log.open("wb")) if log else None,
                stderr=subprocess.STDOUT if log else None,
            )
        except OSError as error:
            raise CannotRunError(f"cannot run {command[0]}: {error.strerror}") from error
        guard = _Guard(child, f"LD_DEBUG_OUTPUT={folder}/ld".encode(), start + timeout)
        guard.start()
        try:
            status = child.wait()
            seconds = time.perf_counter() - start
        finally:
            guard.ended.set()
            guard.join()
        if stopping.is_set():
            raise KeyboardInterrupt
        opened = [
            os.fsdecode(name)
            for each in folder.iterdir()
            for name in re.findall(rb"calling init: (.*libcudnn.*)", each.read_bytes())
        ]
    files = (cwd / name for name in {*opened, *guard.mapped})
    mapped = frozenset(each.resolve() for each in files if _CUDNN_FILE.fullmatch(each.name))
    return Ending(None, timeout, mapped) if guard.late else Ending(status, seconds, mapped)


class _Guard(threading.Thread):
    def __init__(self, child: subprocess.Popen[bytes], mark: bytes, deadline: float) -> None:
        super().__init__()
        self._child, self._mark, self._deadline = child, mark, deadline
        self.ended = threading.Event()
        self.late = False
        self.mapped: set[str] = set()

    def run(self) -> None:
        while not (self.ended.wait(_POLL_SECONDS) or stopping.is_set()):
            if time.perf_counter() > self._deadline:
                self.late = True
                break
            for pid, marked in self._family().items():
                if not marked:
                    found = re.findall(rb" (/.*libcudnn.*)", _proc(pid, "maps"))
                    self.mapped.update(map(os.fsdecode, found))
        # All are stopped before any is killed, so that none forks or is orphaned unseen.
        stopped: set[int] = set()
        while fresh := self._family().keys() - stopped:
            _send(fresh, signal.SIGSTOP)
            stopped |= fresh
        _send(stopped, signal.SIGKILL)

    def _family(self) -> dict[int, bool]:
        """The child, whatever inherited its environment, and all their descendants."""
        children = defaultdict(list)
        marked = set()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if fields := _proc(pid, "stat").rpartition(b")")[2].split():
                children[int(fields[1])].append(pid)
            if self._mark in _proc(pid, "environ").split(b"\0"):
                marked.add(pid)
        family = [*marked, *([self._child.pid] if self._child.returncode is None else [])]
        for pid in family:
            family += children.pop(pid, [])
        return {pid: pid in marked for pid in family}


def _proc(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _send(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
