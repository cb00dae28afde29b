"""Runs the tests of a Meson build folder."""

import json
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.model import Lane, TrialCommand

_SUFFIX = ".junit.xml"


class MesonRunner:
    name = "meson test"
    report = f"tests{_SUFFIX}"

    def has_tests(self, lane: Lane) -> bool:
        return bool(json.loads((lane.build_folder / "meson-info/intro-tests.json").read_bytes()))

    def command(self, lane: Lane, junit: Path, arguments: Sequence[str], logged: bool) -> list[str]:
        return [
            *("meson", "test", "-C", str(lane.build_folder), "--print-errorlogs"),
            *(f"--logbase={str(junit).removesuffix(_SUFFIX)}", *arguments),
        ]

    def trial(self, lane: Lane, marker: str) -> TrialCommand:
        junit = lane.folder / f"trial{_SUFFIX}"
        return TrialCommand(self.command(lane, junit, [f"--suite={marker}"], logged=True), junit)
