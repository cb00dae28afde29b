"""What varies: how a project is built, and how its tests are run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob, Lane, TrialCommand


class Builder(Protocol):
    # The word for what it makes, such as "wheel".
    product_kind: str
    # The folder of the lane in which it builds, or None if it builds among the sources.
    folder_name: str | None
    writes_in_sources: bool
    # The Python packages that the build needs, and those that the product or its tests need.
    build_requires: Sequence[str]
    dependencies: Sequence[str]

    def build(self, job: BuildJob) -> Path:
        """Returns the product: a file, which can be installed again later, or a folder."""

    def install(self, job: BuildJob, product: Path) -> Environment:
        """Returns the environment in which the tests find the product."""


class Runner(Protocol):
    name: str
    # The name of the file for its JUnit XML.
    report: str

    def has_tests(self, lane: Lane) -> bool:
        """False if it can tell beforehand that there is none."""

    def command(self, lane: Lane, junit: Path, arguments: Sequence[str], logged: bool) -> list[str]:
        """Runs the tests, and writes `junit`. If `logged`, nobody watches its output."""

    def trial(self, lane: Lane, marker: str) -> TrialCommand:
        """Runs the tests that bear `marker`."""
