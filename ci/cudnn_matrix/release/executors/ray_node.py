"""What runs in a Ray worker: it unpacks the project, and does jobs in a harness of its own.

A node's workers share one copy of the project for each executor, which ends with the run.
"""

import hashlib
import os
import pickle
import shutil
import signal
import tarfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

import cudnn_matrix
from cudnn_matrix.lane.model import Lane
from cudnn_matrix.project.config import Project
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.sdk.gpu import Gpu, find_gpu
from cudnn_matrix.system.errors import MachineError, MatrixError
from cudnn_matrix.system.files import write_together
from cudnn_matrix.system.process import interruptible, stopping

ARCHIVE = "project.tar"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# Ray starts a worker in the folder that it has unpacked the runtime environment into.
_PACKAGE = Path.cwd()
_COPIES = _PACKAGE / "copies"


@dataclass(frozen=True)
class Site:
    """All that a worker needs to make its harness."""

    # Of the executor.
    number: int
    gpu: Gpu | None
    sees_gpu: bool
    # The project's folder's name, and the way from there to the user's.
    root_name: str
    cwd: Path
    settings: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Answer:
    node: str
    result: Any
    # Returned and not raised, so that Ray has no cause to run the job again.
    error: MatrixError | OSError | None
    # By SPEC, the name and content of each that the driver lacks.
    wheels: dict[str, tuple[str, bytes]]


@dataclass
class _NodeHarness(Harness):
    """Builds or installs each lane once for all workers of the node."""

    gpu: Gpu | None = None
    received: Mapping[str, Any] = field(default_factory=dict)
    made: dict[str, tuple[str, bytes]] = field(default_factory=dict)

    def open_lane(self, spec: str, log: Path | None, product: Path | None) -> Lane:
        sdk = self.sdk(spec)
        folder = self.project.work_folder("lanes", sdk.name)
        folder.mkdir(parents=True, exist_ok=True)
        kept = folder / ("with-gpu.pickle" if sdk.gpu else "without-gpu.pickle")
        with FileLock(folder / "node.lock"):
            if not kept.exists():
                if spec in self.received:
                    name, content = ray.get(self.received[spec])
                    write_together({(product := folder / "received" / name): content})
                # A build that is shown no GPU is still for the executor's.
                sdk = replace(sdk, gpu=sdk.gpu or self.gpu)
                with self.building(sdk, log or folder / "node.log", product) as built:
                    write_together({kept: pickle.dumps(built)})
            lane: Lane = pickle.loads(kept.read_bytes())
        if spec not in self.received and lane.product.is_file():
            self.made[spec] = lane.product.name, lane.product.read_bytes()
        return lane


@lru_cache(1)
def _harness(site: Site) -> _NodeHarness:
    home = _COPIES / str(site.number)
    home.mkdir(parents=True, exist_ok=True)
    root = home / "project" / site.root_name
    with FileLock(home / "lock"):
        if not root.exists():
            shutil.rmtree(draft := home / "draft", ignore_errors=True)
            (draft / site.root_name / site.cwd).mkdir(parents=True)
            with tarfile.open(_PACKAGE / ARCHIVE) as archive:
                # The driver, which made it, runs any code here anyway.
                archive.extraction_filter = lambda member, _: member
                archive.extractall(draft / site.root_name)
            draft.rename(root.parent)
    os.chdir(root / site.cwd)
    find_gpu.cache_clear()
    settings = dict(site.settings)
    return _NodeHarness(Project.at(root), ExitStack(), scratch=home, gpu=site.gpu, **settings)


def do(site: Site, work: Callable[[Harness], Any], wheels: Mapping[str, Any]) -> Answer:
    node, visible = ray.get_runtime_context().get_node_id(), os.environ.get(_VISIBLE)
    stopping.clear()
    if not site.sees_gpu:
        os.environ[_VISIBLE] = ""
    try:
        # Ray cancels a job with this signal, which a node started in the background ignores.
        # The others end the worker, whose job must then run again.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with interruptible([signal.SIGINT]):
            harness = _harness(site)
            harness.received, harness.made = wheels, {}
            return Answer(node, work(harness), None, harness.made)
    except (MatrixError, OSError) as error:
        if isinstance(error, MachineError):
            # If the command was killed because the node is going down, this worker soon is too.
            time.sleep(2)
        return Answer(node, None, error, {})
    finally:
        os.environ.pop(_VISIBLE, None)
        os.environ.update({} if visible is None else {_VISIBLE: visible})


def survey(has_gpu: bool) -> tuple[str, Gpu | None]:
    find_gpu.cache_clear()
    return tool_digest(), find_gpu() if has_gpu else None


def tool_digest() -> str:
    files = sorted(Path(cudnn_matrix.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()


def tidy() -> None:
    shutil.rmtree(_COPIES, ignore_errors=True)
