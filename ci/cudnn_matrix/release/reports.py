"""Gathers every JUnit report of one run, and judges them together."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cudnn_matrix.lane.evidence import failures_by_test
from cudnn_matrix.release.results import Status
from cudnn_matrix.release.target import NoSampleError, Run, Target, written
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import all_files
from cudnn_matrix.system.process import Env


def run_with_reports(
    target: Target, command: Sequence[str], cwd: Path | None, extra: Env, junit: Path | None
) -> tuple[Run, dict[str, bool]]:
    """The run, and whether each test that it ran failed. `junit` is a report that it must write."""
    is_fresh = written(junit)
    with TemporaryDirectory() as scratch, _PytestReports(Path(scratch)).open() as pytest:
        others = target.variables.get("PYTEST_ADDOPTS", os.getenv("PYTEST_ADDOPTS", ""))
        asking = {
            "PYTEST_ADDOPTS": f"--junitxml={shlex.quote(str(pytest.pipe))} {others}",
            "GTEST_OUTPUT": "xml:{output}/",
        }
        with target.sample(command, cwd, {**extra, **asking}) as run:
            paths = [each for each in all_files(run.folder) if each.suffix == ".xml"]
            paths += [*pytest.written(), *([junit] if junit and is_fresh() else [])]
            failed, problems = _merged(paths)
    if junit and not is_fresh():
        problems.append(f"the command did not write {junit}")
    if paths and not failed:
        problems.append("the command skipped all its tests")
    # A crash may well cut its own report short, and a failure counts whatever else is amiss.
    if problems and run.ending.status == 0 and not any(failed.values()):
        raise NoSampleError(Status.ERROR, problems[0], run.output)
    return run, failed


def _merged(paths: Sequence[Path]) -> tuple[dict[str, bool], list[str]]:
    failed: dict[str, bool] = {}
    problems = []
    for path in paths:
        try:
            for test, has_failed in failures_by_test(path).items():
                failed[test] = failed.get(test, False) or has_failed
        except CannotRunError as error:
            problems.append(str(error))
    return failed, problems


class _PytestReports:
    """A variable can name only one report, which each call of pytest would write anew.

    So that report is a pipe, and all that go through it are kept.
    """

    def __init__(self, folder: Path) -> None:
        self.pipe = folder / "pytest"

    @contextmanager
    def open(self) -> Iterator["_PytestReports"]:
        os.mkfifo(self.pipe)
        # While this end is open, the reader sees no end of file between two calls.
        with (
            ThreadPoolExecutor(1) as pool,
            self.pipe.open("r+b", buffering=0) as self._writer,
        ):
            reader = self.pipe.open("rb")
            self._content = pool.submit(reader.read)
            self._content.add_done_callback(lambda _: reader.close())
            yield self

    def written(self) -> list[Path]:
        """Once the command has ended: a file with all the reports, if there were any."""
        self._writer.close()
        if not (reports := re.sub(rb"<\?xml[^>]*>", b"", self._content.result())):
            return []
        (path := self.pipe.with_suffix(".xml")).write_bytes(
            b"<testsuites>%b</testsuites>" % reports
        )
        return [path]
