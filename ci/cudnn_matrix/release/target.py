"""A target: one cuDNN to run commands under, with the proof that each run got that cuDNN."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cudnn_matrix.analysis.binaries import needing
from cudnn_matrix.lane.model import Lane
from cudnn_matrix.lane.variables import BUILD_VARIABLE
from cudnn_matrix.project.config import Project
from cudnn_matrix.release.results import LaneRecord, Status, Step
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Runtime
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import tail
from cudnn_matrix.system.logs import MAX_OUTPUT, abridged
from cudnn_matrix.system.process import Env, attempt, prepended
from cudnn_matrix.system.watch import Ending, watch

_REFUSALS = (
    r"cuDNN version incompatibility",  # PyTorch
    r"Loaded runtime CuDNN library: \S+ but source was compiled with",  # TensorFlow, XLA
    r"Outdated cuDNN installation",  # JAX
    r"libcudnn\S*: cannot open shared object file",  # the loader
    r"version .libcudnn\S+ not found",
    r"undefined symbol: cudnn\w+",
)
_ASK_VERSION = """
import ctypes, sys
library, part = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
for index in range(3):
    library.cudnnGetProperty(index, ctypes.byref(part))
    print(part.value)
"""


class NoSampleError(Exception):
    """A run that says nothing of the figure or the rate that was sought."""

    def __init__(self, status: Status, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.status, self.log = status, abridged(log)

    def __reduce__(self) -> tuple[type["NoSampleError"], tuple[Status, str, str]]:
        return NoSampleError, (self.status, str(self), self.log)

    def step(self, name: str) -> Step:
        return Step(name, self.status, str(self), self.log)


@dataclass(frozen=True)
class Run:
    ending: Ending
    output: str
    # What the command may write its reports to.
    folder: Path
    # The line in which it refused the cuDNN.
    refusal: str | None


@dataclass(eq=False)
class Target:
    project: Project
    runtime: Runtime
    variables: dict[str, str]
    record: LaneRecord
    timeout: float
    # The flags that make this target again.
    options: list[str]
    # If it was built.
    lane: Lane | None
    # Once a run has passed, words of refusal in a later one are only a warning beside its fault.
    accepted: bool = False
    # The samples that mapped cuDNN.
    openings: int = 0

    @contextmanager
    def attempt(self, command: Sequence[str], cwd: Path | None, extra: Env) -> Iterator[Run]:
        """Runs in `cwd`, or in an empty folder. `{output}` in `extra` stands for Run.folder."""
        if self.lane and command[0] == "python":
            command = [str(self.lane.environment.python), *command[1:]]
        if build := self.variables.get(BUILD_VARIABLE):
            command = [word.replace("{build}", build) for word in command]
        with tempfile.TemporaryDirectory() as scratch:
            folder, empty, log = (Path(scratch, name) for name in ("output", "empty", "log"))
            (folder / "traces").mkdir(parents=True)
            empty.mkdir()
            own = {name: value.replace("{output}", str(folder)) for name, value in extra.items()}
            variables = self.variables | own | {"CUDNN_MATRIX_OUTPUT": str(folder)}
            ending = watch(command, variables, (cwd or empty).absolute(), log, self.timeout)
            if "--preload" in self.options and not _asked_for_cudnn(ending):
                ending = replace(ending, mapped=frozenset(filter(self.is_foreign, ending.mapped)))
            output = tail(log, MAX_OUTPUT)
            yield Run(ending, output, folder, self._refusal(output) if ending.status else None)

    @contextmanager
    def sample(self, command: Sequence[str], cwd: Path | None, extra: Env) -> Iterator[Run]:
        """Like `attempt`, for a run that must have got this cuDNN and accepted it."""
        with self.attempt(command, cwd, extra) as run:
            self.note(run.ending.mapped)
            if foreign := self.foreign(run.ending.mapped):
                others = listed(foreign)
                detail = f"asked for cuDNN {self.record.cudnn}, but the command mapped {others}"
                if "--preload" not in self.options and not self.lane:
                    detail += " (try --preload)"
                raise NoSampleError(Status.ERROR, detail, run.output)
            self.accepted |= run.ending.status == 0
            self.openings += bool(run.ending.mapped)
            if run.refusal and not self.accepted:
                raise refused(self.record, run.refusal, run.output)
            if run.ending.mapped and self.record.evidence == "none":
                self.record.evidence = "loaded"
            yield run

    def rooted(self, command: Sequence[str]) -> tuple[str, ...]:
        """A command of matrix.toml, with the project's root on this machine."""
        return tuple(word.replace("{root}", str(self.project.root)) for word in command)

    def is_foreign(self, file: Path) -> bool:
        return not _owns(self.runtime.cudnn, file)

    def foreign(self, mapped: Iterable[Path]) -> dict[str, str]:
        """The folders, with their releases, of the files that are not this cuDNN's."""
        files = sorted(filter(self.is_foreign, mapped))
        return {str(each.parent): _release_of(each) for each in reversed(files)}

    def note(self, mapped: frozenset[Path]) -> None:
        ours = {str(f.parent): self.record.cudnn for f in mapped if not self.is_foreign(f)}
        self.record.mapped.update(ours | self.foreign(mapped))

    def _refusal(self, output: str) -> str | None:
        for pattern in filter(None, (self.project.matrix.release.refusal, *_REFUSALS)):
            if found := re.search(pattern, output, re.M):
                start = output.rfind("\n", 0, found.start()) + 1
                return output[start : start + 500].partition("\n")[0].strip() or found[0]
        return None


def refused(record: LaneRecord, refusal: str, log: str) -> NoSampleError:
    return NoSampleError(Status.INCOMPATIBLE, f"cuDNN {record.cudnn} was refused: {refusal}", log)


def unopened(name: str, who: str = "the command") -> Step:
    """For a lane that is compared with another cuDNN's, though nothing ran on its own."""
    remedy = "If it is linked statically, give --static-cudnn, or set static-cudnn in [release]"
    detail = f"{who} mapped no cuDNN, so the releases were not compared. {remedy}"
    return Step(name, Status.INCONCLUSIVE, detail)


def listed(releases: dict[str, str]) -> str:
    return " and ".join(f"cuDNN {release} from {folder}" for folder, release in releases.items())


def record_of(name: str, runtime: Runtime) -> LaneRecord:
    record = LaneRecord(name, dotted(runtime.cudnn.version), str(runtime.cudnn.lib_dir))
    if gpu := runtime.gpu:
        record.gpu, record.driver = gpu.name, gpu.driver or f"for CUDA {gpu.driver_cuda}"
    return record


def written(path: Path | None) -> Callable[[], bool]:
    """Tells later whether `path` was written since now, so that no earlier run's is read."""

    def stamp() -> tuple[int, int] | None:
        return (path.stat().st_ino, path.stat().st_mtime_ns) if path and path.is_file() else None

    before = stamp()
    return lambda: stamp() not in (None, before)


def _asked_for_cudnn(ending: Ending) -> bool:
    """A preloaded cuDNN is mapped by every program, so that alone shows nothing."""
    return ending.dlopened or any(map(_links_cudnn, ending.binaries))


@cache
def _links_cudnn(file: Path) -> bool:
    return any(needing([file], "libcudnn"))


_owns = cache(Cudnn.owns)


@cache
def _release_of(file: Path) -> str:
    """Asked in a child, since a broken install aborts."""
    ask: list[str | Path] = [sys.executable, "-I", "-c", _ASK_VERSION, file]
    with suppress(CannotRunError):
        parts = attempt(ask, env=prepended("LD_LIBRARY_PATH", [file.parent])).stdout.split()
        if len(parts) == 3 and all(map(str.isdigit, parts)):
            return ".".join(parts)
    return f"of an unknown release ({file.name})"
