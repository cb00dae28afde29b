"""The records that pass between the steps of a lane."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.lane.environment import Environment, Environments
from cudnn_matrix.lane.evidence import Outcomes
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.gpu import find_gpu
from cudnn_matrix.sdk.provider import Sdk
from cudnn_matrix.sdk.toolkit import Toolkit


@dataclass(frozen=True)
class Request:
    """What the user gave a session."""

    spec: str | None
    arch: str | None
    arguments: Sequence[str]
    isolated: bool

    def spec_or(self, usual: str, on_gpu: str | None) -> str:
        if self.spec is not None:
            return self.spec
        return on_gpu if on_gpu and find_gpu() else usual


@dataclass(frozen=True)
class BuildJob:
    """What a builder is given."""

    project: Project
    # None for a build without CUDA.
    sdk: Sdk | None
    # None for that too, and for a project that does without.
    toolkit: Toolkit | None
    architectures: list[str]
    # The lane's own folder, within which everything is built.
    folder: Path
    # The project's root, or the lane's copy of it.
    tree: Path
    build_folder: Path
    environments: Environments
    # The environment that holds what the tests require.
    base: Environment
    log: Path
    # Whether the output goes to the terminal as well.
    watched: bool
    # Where the compilers' wrapper writes down each call.
    records: Path

    @property
    def source(self) -> Path:
        """The folder of the topmost build file."""
        return self.tree / self.project.matrix.build.source


@dataclass(frozen=True)
class Lane:
    """A lane that is built, and ready for commands."""

    project: Project
    sdk: Sdk | None
    architectures: list[str]
    folder: Path
    tree: Path
    build_folder: Path
    # What the builder made, and its word for that.
    product: Path
    product_kind: str
    environment: Environment
    # If the build compiled none of cuDNN's headers and linked none of its libraries, says so.
    without_cudnn: str = ""

    @property
    def tests_folder(self) -> Path | None:
        """A Python package's tests may name their data from its root. None is an empty folder."""
        matrix = self.project.matrix
        is_copy = self.tree != self.project.root
        by_pytest = matrix.build.system == "python" and not matrix.test.commands
        return self.tree if is_copy and by_pytest else None


@dataclass(frozen=True)
class TrialCommand:
    """The command for one flake trial."""

    words: list[str]
    # A report that it writes. Trials that would share one run one at a time.
    junit: Path | None = None


@dataclass(frozen=True)
class LaneResult:
    lane: Lane
    outcomes: Outcomes
    # Why the lane failed; none if it passed.
    faults: list[str]
    mapped: frozenset[Path]

    @property
    def notes(self) -> list[str]:
        ran = self.outcomes.passed or self.outcomes.failed
        idle = [] if ran else ["no test can run here, so the lane ends at 'built'"]
        return [*idle, *self.lane.environment.notes]
