"""Runs the tests of an installed product with pytest."""

from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.model import Lane, TrialCommand
from cudnn_matrix.project.config import Project, TestTable


class PytestRunner:
    name = "pytest"
    report = "junit.xml"

    def has_tests(self, lane: Lane) -> bool:
        """A path that the user wrote and that is missing is for pytest to complain of."""
        paths = lane.project.matrix.test.paths
        return paths != TestTable().paths or (lane.tree / paths[0]).exists()

    def command(self, lane: Lane, junit: Path, arguments: Sequence[str], logged: bool) -> list[str]:
        # xunit2 has no properties on a test case.
        options = [f"--junitxml={junit}", "--override-ini=junit_family=xunit1"]
        # Verbose, so that the log of a hang ends with the test's name.
        options += ["-v"] if logged else []
        return [str(lane.environment.python), *_pytest(lane, [*options, *arguments])]

    def trial(self, lane: Lane, marker: str) -> TrialCommand:
        return TrialCommand(["python", *_pytest(lane, ["-m", marker])])


def _pytest(lane: Lane, arguments: Sequence[str]) -> list[str]:
    """A path among the arguments stands in for the project's own, as with plain pytest."""
    project = lane.project
    chosen = [each for each in arguments if _names_tests(project, each)]
    return [
        # The installed package comes before its sources.
        *(
            ("-P", "-m", "pytest", "--import-mode=append")
            if lane.tests_folder
            else ("-m", "pytest")
        ),
        *(str(lane.tree / each) for each in chosen or project.matrix.test.paths),
        f"--override-ini=cache_dir={lane.folder / 'pytest-cache'}",
        *(each for each in arguments if each not in chosen),
    ]


def _names_tests(project: Project, argument: str) -> bool:
    path = project.root / argument.partition("::")[0]
    suites = [project.root / each for each in project.matrix.test.paths]
    return any(map(path.is_relative_to, suites))
