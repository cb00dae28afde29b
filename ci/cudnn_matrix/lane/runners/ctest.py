"""Runs the tests of a CMake build folder with CTest."""

import re
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.model import Lane, TrialCommand
from cudnn_matrix.system.process import attempt


class CTestRunner:
    name = "CTest"
    report = "junit.xml"

    def has_tests(self, lane: Lane) -> bool:
        listing = ["ctest", "--test-dir", str(lane.build_folder), "--show-only"]
        return "Total Tests: 0" not in attempt(listing, env=lane.environment.variables).stdout

    def command(self, lane: Lane, junit: Path, arguments: Sequence[str], logged: bool) -> list[str]:
        return [
            *("ctest", "--test-dir", str(lane.build_folder), "--output-junit", str(junit)),
            # By default the report keeps only the first kilobyte, and evidence may come later.
            *("--output-on-failure", "--test-output-size-passed", str(2**20)),
            *arguments,
        ]

    def trial(self, lane: Lane, marker: str) -> TrialCommand:
        # One report for all trials, since CTest's records in the build folder are shared anyway.
        junit = lane.folder / "trial.xml"
        labelled = ["--no-tests=error", "--label-regex", f"^{re.escape(marker)}$"]
        return TrialCommand(self.command(lane, junit, labelled, logged=True), junit)
