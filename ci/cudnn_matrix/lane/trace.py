"""What a build really did: the commands that it ran, and the headers that they read.

Ninja keeps both. Any other build calls the compilers through a wrapper, which writes them down.
"""

import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.console import exclusive
from cudnn_matrix.system.files import walk
from cudnn_matrix.system.process import attempt, tools_folder

TRACE_VARIABLE = "CUDNN_MATRIX_TRACE"
REDIRECT_VARIABLE = "CUDNN_MATRIX_REDIRECT"

_WRAPPER = Path(__file__).parents[1] / "data" / "compiler-wrapper.sh"
_COMPILER = re.compile(r"(\w+-linux-gnu-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-\d+)?")
_OF_NVIDIA = re.compile(r"/(cu\w+|driver_types)\.h$")
# What a build system compiles only to learn whether it can.
_PROBE = re.compile(r"CMakeScratch|CMakeTmp|CompilerId|conftest|meson-private")


class Call(NamedTuple):
    folder: Path
    words: list[str]


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    # Those whose names are like NVIDIA's.
    headers: set[Path] = field(default_factory=set)

    def _add_headers(self, folder: Path, names: Sequence[str]) -> None:
        self.headers |= {folder / name for name in names if _OF_NVIDIA.search(f"/{name}")}

    def add_ninja(self, build: Path, redirected: Sequence[str]) -> None:
        """The builds at and below `build`, but for those of CMake's try_compile.

        Ninja knows the arguments as they were before the wrapper took out the `redirected` folders.
        """
        ninja = shutil.which("ninja", path=tools_folder()) or "ninja"
        for folder, _, names in walk(build):
            if "build.ninja" not in names or _is_probe(folder):
                continue
            listing = attempt([ninja, "-t", "deps"], cwd=folder).stdout
            self._add_headers(folder, list(set(re.findall(r"^    (.+)", listing, re.M))))
            commands = attempt([ninja, "-t", "commands"], cwd=folder).stdout
            if redirected and str(wrappers()) in commands:
                either = "|".join(map(re.escape, redirected))
                commands = re.sub(rf"({either})(?![\w.-])", "CUDA_HOME", commands)
            for line in commands.splitlines():
                with suppress(ValueError):
                    self.calls.append(Call(folder, shlex.split(line)))

    def add_records(self, records: Path, build: Path) -> None:
        """What the wrapper wrote, and what GCC did when it was called by its full path."""
        self._add_headers(build, _listed(records / "unwrapped.d"))
        for record in records.glob("call." + "?" * 8):
            folder, *words = os.fsdecode(record.read_bytes()).split("\0")[:-1] or [""]
            if not (any(map(_PROBE.search, [folder, *words])) or _is_probe(Path(folder))):
                self.calls.append(Call(Path(folder), words))
                self._add_headers(Path(folder), _listed(Path(f"{record}.d")))


def _is_probe(folder: Path) -> bool:
    """Of a folder in which CMake has built, it keeps a log only if that was no try_compile."""
    files = folder / "CMakeFiles"
    logs = (files / "CMakeConfigureLog.yaml", files / "CMakeOutput.log")
    return (folder / "CMakeCache.txt").exists() and not any(map(Path.exists, logs))


def _listed(rules: Path) -> list[str]:
    """The files of a list of dependencies in Make's syntax."""
    text = os.fsdecode(rules.read_bytes()) if rules.exists() else ""
    return [each.replace("\\ ", " ") for each in set(re.findall(r"(?:\\ |[^\s\\])+", text))]


@contextmanager
def records_folder() -> Iterator[Path]:
    # GCC cuts the name of its list at a space.
    parent = "/tmp" if " " in tempfile.gettempdir() else None
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def wrappers() -> Path:
    """A folder for PATH, with the wrapper under the name of each compiler that is on it."""
    programs = {name for folder in os.get_exec_path() for name in _names_in(folder)}
    names, script = sorted(filter(_COMPILER.fullmatch, programs)), _WRAPPER.read_bytes()
    digest = hashlib.sha256(script + repr(names).encode()).hexdigest()[:8]
    # It must last, since build systems remember where they found a compiler.
    folder = Store().toolkits / f"wrappers-{digest}"
    with exclusive(folder):
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            (draft / _WRAPPER.name).write_bytes(script)
            for name in names:
                (draft / name).symlink_to(_WRAPPER.name)
            for path in (draft, draft / _WRAPPER.name):
                path.chmod(0o755)
            draft.rename(folder)
    return folder


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
