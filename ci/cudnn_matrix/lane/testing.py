"""Runs the project's tests on a lane, with pytest or CTest, and judges the result."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.lane.evidence import Evidence, Outcomes
from cudnn_matrix.lane.lane import Lane
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Sdk
from cudnn_matrix.system.errors import ProjectError
from cudnn_matrix.system.watch import watch


@dataclass(frozen=True)
class LaneResult:
    lane: Lane
    outcomes: Outcomes
    # Why the lane failed; none if it passed.
    faults: list[str]
    mapped: frozenset[Path]


def pytest_command(project: Project, lane: Lane, arguments: Sequence[str]) -> list[str]:
    """A path among the arguments stands in for the project's own, as with plain pytest."""
    chosen = [each for each in arguments if _names_tests(project, each)]
    return [
        *(str(lane.environment.python), "-m", "pytest"),
        *(str(project.root / each) for each in chosen or project.matrix.test.paths),
        f"--override-ini=cache_dir={lane.folder / 'pytest-cache'}",
        *(each for each in arguments if each not in chosen),
    ]


def ctest_command(lane: Lane, junit: Path, arguments: Sequence[str]) -> list[str]:
    return [
        *("ctest", "--test-dir", str(lane.build_folder), "--output-junit", str(junit)),
        # By default the report keeps only the first kilobyte, and evidence may come later.
        *("--output-on-failure", "--test-output-size-passed", str(2**20)),
        *arguments,
    ]


def run_tests(
    project: Project, lane: Lane, arguments: Sequence[str], log: Path | None, timeout: float
) -> LaneResult:
    """Runs from an empty folder, so that nothing is imported from the source tree."""
    junit = lane.folder / "junit.xml"
    junit.unlink(missing_ok=True)
    runner, command = "CTest", ctest_command(lane, junit, arguments)
    if lane.wheel:
        # xunit2 has no properties on a test case.
        options = [f"--junitxml={junit}", "--override-ini=junit_family=xunit1"]
        # Verbose, so that the log of a hang ends with the test's name.
        options += ["-v"] if log else []
        runner, command = "pytest", pytest_command(project, lane, [*options, *arguments])
    with tempfile.TemporaryDirectory() as outside:
        ending = watch(command, lane.environment.variables, Path(outside), log, timeout)
    if ending.status is None:
        raise ProjectError(f"{runner} {ending}")
    if not junit.exists():
        raise ProjectError(f"the tests ended without a report: {runner} {ending}")
    outcomes = Outcomes.read(junit)
    if lane.sdk and ending.status == 0 and outcomes.passed:
        outcomes.note_mapped(lane.sdk.cudnn, ending.mapped)
    faults = judge(outcomes, f"{runner} {ending}" if ending.status else None, lane.sdk)
    return LaneResult(lane, outcomes, faults, ending.mapped)


def _names_tests(project: Project, argument: str) -> bool:
    path = project.root / argument.partition("::")[0]
    suites = [project.root / each for each in project.matrix.test.paths]
    return any(map(path.is_relative_to, suites))


def judge(outcomes: Outcomes, complaint: str | None, sdk: Sdk | None) -> list[str]:
    faults = []
    if outcomes.failed:
        faults.append(f"{outcomes.failed} of the tests failed")
    elif not outcomes.passed:
        faults.append("no test passed")
    elif complaint:
        faults.append(complaint)
    if sdk is None:
        return faults
    needed = Evidence.EXECUTED if sdk.runtime.can_execute else Evidence.LOADED
    reached = outcomes.evidence(sdk.cudnn)
    if other_releases := outcomes.other_releases(sdk.cudnn):
        ours = dotted(sdk.cudnn.version)
        faults.append(f"the tests loaded cuDNN {', '.join(other_releases)}, not the lane's {ours}")
    elif reached < needed:
        missing = f"cudnn_{Evidence(reached + 1)}"
        faults.append(f"evidence must reach '{needed}', but no passing test recorded {missing}")
    return faults
