"""Runs the test commands of matrix.toml, each as one test. Exit status 77 is a skip."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.model import Lane, TrialCommand
from cudnn_matrix.system.errors import CannotRunError

_PROGRAM = Path(__file__).with_name("commands_to_junit.py")


class CommandsRunner:
    name = "the test commands"
    report = "junit.xml"

    def has_tests(self, lane: Lane) -> bool:
        return bool(lane.project.matrix.test.commands)

    def command(self, lane: Lane, junit: Path, arguments: Sequence[str], logged: bool) -> list[str]:
        if arguments:
            raise CannotRunError(f"the test commands take no arguments, such as '{arguments[0]}'")

        def expand(word: str) -> str:
            return word.replace("{root}", str(lane.tree)).replace("{build}", str(lane.build_folder))

        commands = [list(map(expand, each)) for each in lane.project.matrix.test.commands]
        for each in commands:
            each[0] = str(lane.environment.python) if each[0] == "python" else each[0]
        # Among its sources, a Python package would be imported from there.
        folder = "." if lane.product.is_file() else str(lane.build_folder)
        return [sys.executable, "-I", str(_PROGRAM), str(junit), folder, json.dumps(commands)]

    def trial(self, lane: Lane, marker: str) -> TrialCommand:
        """Commands bear no markers, so all of them run."""
        junit = lane.folder / "trial.xml"
        return TrialCommand(self.command(lane, junit, (), logged=True), junit)
