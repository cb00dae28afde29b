"""Why a verdict is not a pass: what failed, on which lanes, and how to make it fail again."""

import re
import shlex
from dataclasses import dataclass

from cudnn_matrix.lane.failure import advice_in
from cudnn_matrix.release import flakes
from cudnn_matrix.release.results import Results, Status
from cudnn_matrix.release.verdict import Check, checks
from cudnn_matrix.system import logs


@dataclass(frozen=True)
class Cause:
    """One step that went wrong, on every lane where it went wrong in the same way."""

    checks: list[Check]
    # The first error messages of its log, and the successors of the functions that are gone.
    errors: tuple[str, ...]

    def __str__(self) -> str:
        step, lanes = self.checks[0].step, [each.lanes[0] for each in self.checks if each.lanes]
        where = f" on {', '.join(lanes)}" if lanes and self.checks[0].group != "grid" else ""
        return f"{step.name}{where}: {step.detail}"


def causes(results: Results) -> list[Cause]:
    """The worst first, so that those which decided the verdict lead."""
    grouped: dict[tuple[Status, str, str, tuple[str, ...]], list[Check]] = {}
    for each in faults(results):
        errors = *logs.first_errors(each.step.log), *advice_in(each.step.log)
        key = each.step.status, each.step.name, each.step.detail, errors
        grouped.setdefault(key, []).append(each)
    return [Cause(found, errors) for (*_, errors), found in grouped.items()]


def faults(results: Results) -> list[Check]:
    """The checks that neither passed nor were skipped, the worst first."""
    found = [c for c in checks(results) if c.step.status not in (Status.PASSED, Status.SKIPPED)]
    # A lane's step for the trials only counts the tests that failed, which have their own checks.
    counted = {(each.group, flakes.STEP, Status.FAILED) for each in found if each.replay}
    found = [c for c in found if (c.group, c.step.name, c.step.status) not in counted]
    return sorted(found, key=lambda each: -list(Status).index(each.step.status))


def replay(results: Results, check: Check) -> str:
    """The shortest command that makes this check again, or none if the result does not tell."""
    if check.replay:
        return check.replay
    if results.task == "release-test" and check.step.name == "hygiene":
        return "cudnn-matrix hygiene ."
    names = {lane.name for lane in results.lanes}
    if results.task != "release-test" or not check.lanes or not names.issuperset(check.lanes):
        return shlex.join(results.invocation)
    # A baseline comes first. Merging numbers a lane that ran on several machines.
    # A cluster adds its model of GPU.
    added = r"( \[[^]]+\])?( \(result \d+\))?$"
    specs = dict.fromkeys(re.sub(added, "", each) for each in reversed(check.lanes))
    options = [word for spec in specs for word in ("--cudnn", spec)]
    options += [each for each in ("--no-venv", "--static-cudnn") if each in results.invocation]
    # Into another folder, or it would replace the results that it is to explain.
    return shlex.join(
        ["cudnn-matrix", "release-test", *options, "--output", "build/results/replay"]
    )
