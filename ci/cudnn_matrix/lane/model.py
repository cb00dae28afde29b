"""The records that pass between the steps of a lane."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.lane.environment import Environment, Environments
from cudnn_matrix.lane.evidence import Outcomes
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.gpu import find_gpu
from cudnn_matrix.sdk.provider import Sdk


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
    architectures: list[str]
    # The lane's own folder, within which everything is built.
    folder: Path
    environments: Environments
    # The environment that holds what the tests require.
    base: Environment
    # None sends the output to the terminal.
    log: Path | None

    @property
    def build_folder(self) -> Path:
        return self.folder / "cmake"


@dataclass(frozen=True)
class Lane:
    """A lane that is built, and ready for commands."""

    project: Project
    sdk: Sdk | None
    architectures: list[str]
    folder: Path
    build_folder: Path
    # What the builder made, and its word for that.
    product: Path
    product_kind: str
    environment: Environment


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
