"""Finds the first bad release between a good and a bad one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from cudnn_matrix.lane.failure import BuildError
from cudnn_matrix.release import explanations, statistics
from cudnn_matrix.release.differences import Differ
from cudnn_matrix.release.flakes import Trials, run_trials
from cudnn_matrix.release.jobs import Executor, Needs
from cudnn_matrix.release.placements import Placement, Visit, can_run, identify, prepare
from cudnn_matrix.release.reports import run_with_reports
from cudnn_matrix.release.results import (
    Bisection,
    Finding,
    LaneRecord,
    Probe,
    Results,
    Status,
    Step,
    Verdict,
)
from cudnn_matrix.release.speed import Plan, time_on_one_gpu
from cudnn_matrix.release.target import NoSampleError, Target
from cudnn_matrix.sdk.model import Version, best_match, dotted
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, MachineError, ProjectError
from cudnn_matrix.system.files import require_space
from cudnn_matrix.system.logs import abridged

# As for `git bisect run`.
CANNOT_TEST = 125


class Criterion(Protocol):
    def __call__(self, placement: Placement, end: str | None) -> Probe:
        """Called for the end "good", the end "bad", then others. May raise NoSampleError."""


class Builds:
    """A placement is prepared only once its lane is built."""

    def __call__(self, placement: Placement, end: str | None) -> Probe:
        placement.record.evidence = "built"
        return Probe(placement.record.name, "good", "the project builds")


@dataclass
class Fails:
    command: Sequence[str]

    def __call__(self, placement: Placement, end: str | None) -> Probe:
        # It may be a build, which takes all the cores that it finds.
        return Visit("the command", self._probe, [placement], Needs(placement.executor.cores)).run()

    def _probe(self, target: Target) -> Probe:
        run, tests = run_with_reports(target, self.command, Path(), {}, None)
        detail, log = f"the command {run.ending}", abridged(run.output)
        if run.ending.status == CANNOT_TEST:
            raise NoSampleError(Status.SKIPPED, detail, log)
        if failed := [name for name in tests if tests[name]]:
            return Probe(target.record.name, "bad", f"{failed[0]} failed, and {detail}", log)
        if run.ending.status == 0:
            return Probe(target.record.name, "good", detail)
        return Probe(target.record.name, "bad", detail, log)


@dataclass
class FailsOften:
    trials: Trials
    _ends: dict[str, tuple[int, int]] = field(default_factory=dict)

    def __call__(self, placement: Placement, end: str | None) -> Probe:
        run_trials(self.trials, [placement], replaying=False)
        _raise_steps(placement.record)
        tallies = placement.record.tallies.values()
        seen = len({s for each in tallies for s in each.failing_seeds}), len(self.trials.seeds)
        detail, log = "{} of {} runs failed".format(*seen), max(each.log for each in tallies)
        if end:
            self._ends[end] = seen
            is_bad = statistics.fails_more(seen, self._ends["good"]) <= statistics.FALSE_ALARMS
        else:
            odds = statistics.odds_of_bad(seen, self._ends["good"], self._ends["bad"])
            if abs(odds) < -math.log(statistics.FALSE_ALARMS):
                raise NoSampleError(Status.INCONCLUSIVE, f"{detail}, which fits either end", log)
            is_bad = odds > 0
        return Probe(placement.record.name, "bad" if is_bad else "good", detail, log)


@dataclass
class IsSlower:
    plan: Plan
    results: Results
    _good: Placement | None = None

    def __call__(self, placement: Placement, end: str | None) -> Probe:
        if self._good is None:
            self._good = placement
            return Probe(placement.record.name, "good", "the baseline")
        comparisons = time_on_one_gpu(self.plan, self._good, [placement], must_open=False)
        _raise_steps(self._good.record)
        _raise_steps(placement.record)
        self.results.comparisons += comparisons
        ratios = comparisons[0].ratios
        for verdict in (Verdict.SLOWER, Verdict.INCONCLUSIVE, None):
            if matching := [each for each in ratios if verdict in (each.verdict, None)]:
                break
        worst = max(matching, key=lambda each: each.ratio)
        detail = f"{worst.name}: {worst.verdict}, at {worst.ratio:.2f} times the time"
        if verdict is Verdict.INCONCLUSIVE:
            raise NoSampleError(Status.INCONCLUSIVE, detail)
        return Probe(placement.record.name, "bad" if verdict else "good", detail)


@dataclass
class Differs:
    differ: Differ
    results: Results
    _good: Placement | None = None

    def __call__(self, placement: Placement, end: str | None) -> Probe:
        good = self._good = self._good or placement
        differences = self.differ.compare(
            good, [] if end == "good" else [placement], must_open=False
        )
        _raise_steps(good.record)
        _raise_steps(placement.record)
        if not differences:
            return Probe(placement.record.name, "good", "the baseline")
        self.results.differences += differences
        worst = max(differences[0].arrays, key=lambda each: list(Finding).index(each.finding))
        detail = f"{worst.name} {explanations.array(worst)}"
        if worst.finding is Finding.UNSTEADY:
            raise NoSampleError(Status.INCONCLUSIVE, detail)
        if worst.finding is Finding.DIFFERENT:
            return Probe(placement.record.name, "bad", detail)
        return Probe(placement.record.name, "good", explanations.findings(differences[0]))


def _raise_steps(record: LaneRecord) -> None:
    """Takes them from the lane, since a release that is stepped over does not fail the search."""
    steps, record.steps = record.steps, []
    for step in (each for each in steps if each.status is not Status.SKIPPED):
        raise NoSampleError(step.status, step.detail, step.log)


def narrow(count: int, finding_of: Callable[[int], str]) -> range:
    """Among `count` releases from a good to a bad one, those that may be the first bad one."""
    good, bad = 0, count - 1
    passed_over = set()
    while untried := [each for each in range(good + 1, bad) if each not in passed_over]:
        middle = untried[len(untried) // 2]
        match finding_of(middle):
            case "good":
                good = middle
            case "bad":
                bad = middle
            case _:
                passed_over.add(middle)
    return range(good + 1, bad + 1)


def home(executors: Sequence[Executor], good: str, bad: str) -> Executor:
    """A search stays on one model of GPU: the first that can run both ends."""
    able = (e for e in executors if not executors[1:] or (can_run(e, good) and can_run(e, bad)))
    return next(able, executors[0])


def bisect(executor: Executor, good: str, bad: str, criterion: Criterion, results: Results) -> None:
    provider = executor.harness.provider
    first, last = (each.version for each in identify(executor, [good, bad]))
    if first[:3] == last[:3]:
        raise CannotRunError(f"--good and --bad are both cuDNN {dotted(first[:3])}")
    versions = [first, *_between(provider, first, last, results), last]
    names = [dotted(each[:3]) for each in versions]
    specs = [good, *map(dotted, versions[1:-1]), bad]
    results.bisection = outcome = Bisection([], "", [])
    refusal_is_bad = building_is_bad = False

    def finding_of(index: int, end: str | None = None) -> str:
        nonlocal refusal_is_bad, building_is_bad
        try:
            placement = prepare(executor, specs[index], names[index])
            results.lanes.append(placement.record)
            probe = criterion(placement, end)
            # A program may do without a cuDNN that it cannot use, which does not make that good.
            if probe.finding == "good" and results.lanes[0].mapped and not placement.record.mapped:
                raise NoSampleError(Status.INCONCLUSIVE, "the command mapped no cuDNN")
        except NoSampleError as error:
            # If the bad end is refused, that refusal is what is sought.
            refused = error.status is Status.INCOMPATIBLE
            refusal_is_bad |= refused and end == "bad"
            is_bad = refused and refusal_is_bad
            probe = Probe(names[index], "bad" if is_bad else "stepped over", str(error), error.log)
        except BuildError as error:
            # Likewise if the bad end does not build.
            building_is_bad |= end == "bad"
            brief, _, log = str(error).partition("\n")
            probe = Probe(names[index], "bad" if building_is_bad else "stepped over", brief, log)
        except MachineError:
            raise
        except (CannotRunError, ProjectError) as error:
            require_space(provider.store.home, failure=str(error))
            probe = Probe(names[index], "stepped over", str(error).partition("\n")[0], str(error))
        outcome.probes.append(probe)
        say(f"cuDNN {probe.cudnn}: {probe.finding}: {probe.detail}")
        return probe.finding

    for index, end in ((0, "good"), (-1, "bad")):
        if finding_of(index, end) != end:
            probe = outcome.probes[-1]
            detail = f"cuDNN {probe.cudnn} was not found {end}: {probe.detail}"
            results.steps.append(Step(f"--{end}", Status.ERROR, detail))
            return
    suspects = narrow(len(versions), finding_of)
    outcome.last_good, outcome.suspects = names[suspects[0] - 1], [names[i] for i in suspects]


def _between(provider: Provider, first: Version, last: Version, results: Results) -> list[Version]:
    """One build of each release strictly between the two, in order from `first`."""
    offer = provider.catalog.offer()
    for problem in offer.problems:
        cause = problem.partition("\n")[0]
        results.steps.append(Step("releases", Status.INCONCLUSIVE, f"some may be missing: {cause}"))
    known = [*offer.releases, *provider.stored()]
    low, high = sorted((first[:3], last[:3]))
    inner = sorted(
        {r.version[:3] for r in known if low < r.version[:3] < high}, reverse=first > last
    )
    return [release.version for each in inner if (release := best_match(each, known))]
