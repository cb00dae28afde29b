"""Repeats a command with recorded seeds, and tells whether lanes fail at different rates."""

import fcntl
import os
import secrets
import shlex
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, permutations
from pathlib import Path

from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.release import statistics
from cudnn_matrix.release.jobs import Needs
from cudnn_matrix.release.placements import Placement, Visit, run_visits
from cudnn_matrix.release.reports import run_with_reports
from cudnn_matrix.release.results import Flake, LaneRecord, Rate, Status, Tally
from cudnn_matrix.release.target import NoSampleError, Target, refused, unopened
from cudnn_matrix.system.console import progress
from cudnn_matrix.system.logs import abridged

STEP = "trials"
# Stands for the tests when there is no JUnit XML, or when it does not account for a failure.
WHOLE = "the command"
REPLAYED_SEEDS = 2
REPLAYS = 5
MAX_REPLAYED_SEEDS = 6
MAX_HANGS = 3
# A job takes enough trials to last about this long, so that sending it costs little.
_BATCH_SECONDS, _MAX_BATCH = 0.25, 20


@dataclass(frozen=True)
class Trials:
    command: Sequence[str]
    seeds: range
    jobs: int = 1
    # None is an empty folder.
    cwd: Path | None = None
    # A JUnit file that the command writes.
    junit: Path | None = None
    # In place of a command: the lane's tests that bear this marker.
    marker: str | None = None


@dataclass(frozen=True)
class _Trial:
    seed: int
    # By test.
    failed: dict[str, bool]
    # None at the time-out.
    status: int | None
    seconds: float
    opened: bool
    refusal: str | None
    # These two only if it failed.
    log: str
    replay: str


@dataclass
class _Course:
    """How a lane's trials have gone, taken in the order of their seeds wherever they ran."""

    placement: Placement
    accepted: bool = False
    opened: bool = False
    hangs: int = 0
    seconds: float = 0
    error: NoSampleError | None = None

    def admits(self, trial: _Trial | NoSampleError) -> bool:
        """False from the first trial that gives no sample."""
        if self.error:
            return False
        if isinstance(trial, NoSampleError):
            self.error = trial
            return False
        self.accepted |= trial.status == 0
        self.opened |= trial.opened
        self.hangs += trial.status is None
        self.seconds = trial.seconds
        if not self.accepted and trial.refusal:
            self.error = refused(self.placement.record, trial.refusal, trial.log)
        elif not self.accepted and self.hangs >= MAX_HANGS:
            detail = f"{MAX_HANGS} runs hung before any passed, so the trials were given up"
            self.error = NoSampleError(Status.FAILED, detail, trial.log)
        return not self.error


def seeds_from(first: int | None, runs: int) -> range:
    # Below 2**31, which every generator takes.
    first = secrets.randbelow(2**30) if first is None else first
    return range(first, first + runs)


def run_trials(trials: Trials, placements: Sequence[Placement], replaying: bool = True) -> bool:
    """Fills in each record, and tells whether any run opened cuDNN. All get the same seeds."""
    courses = [_Course(each) for each in placements]
    evidence = [each.record.evidence for each in placements]
    with progress(", ".join(each.record.name for each in placements), "trials") as on_progress:
        for done, (course, node, trial) in enumerate(_run(trials, _turns(trials, courses)), 1):
            for test, failed in trial.failed.items():
                tally = course.placement.record.tallies.setdefault(test, Tally())
                tally.runs += 1
                if failed:
                    tally.failing_seeds.append(trial.seed)
                    tally.log = tally.log or trial.log + (f" on {node}" if node else "")
                    tally.replay = tally.replay or trial.replay
            on_progress(done, len(trials.seeds) * len(courses))

    again = [(c, [seed]) for c in courses if replaying for seed in _to_replay(c.placement.record)]
    for course, _, trial in _run(trials, again * REPLAYS if len(trials.seeds) > 1 else []):
        for test, tally in course.placement.record.tallies.items():
            if test in trial.failed and trial.seed in tally.failing_seeds:
                tally.replays += 1
                tally.failed_replays += trial.failed[test]

    for course, before in zip(courses, evidence, strict=True):
        record = course.placement.record
        record.seeds = list(trials.seeds)
        if len(record.tallies) > 1 and not record.tallies[WHOLE].failing_seeds:
            del record.tallies[WHOLE]
        if error := course.error:
            record.steps.append(error.step(STEP))
            # Failures that were seen before still count, unless the refusal explains them.
            if error.status is Status.INCOMPATIBLE:
                record.evidence, record.tallies = before, {}
            record.tallies = {test: t for test, t in record.tallies.items() if t.failing_seeds}
    return any(each.opened for each in courses)


def _turns(trials: Trials, courses: Sequence[_Course]) -> Iterator[tuple[_Course, Sequence[int]]]:
    """The lanes take turns. Until each has passed once, a batch is a single trial."""
    seeds = trials.seeds
    while seeds and (going := [each for each in courses if not each.error]):
        size = 1
        if all(each.accepted for each in going):
            longest = max(_BATCH_SECONDS / _MAX_BATCH, *(each.seconds for each in going))
            size = max(1, int(_BATCH_SECONDS / longest))
        yield from ((each, seeds[:size]) for each in going)
        seeds = seeds[size:]


def _run(
    trials: Trials, batches: Iterable[tuple[_Course, Sequence[int]]]
) -> Iterator[tuple[_Course, str, _Trial]]:
    """Yields the trials that count, each with its node."""
    batches, sent = iter(batches), deque[_Course]()
    if not (first := next(batches, None)):
        return
    executor = first[0].placement.executor
    # Trials that share a report take turns on a node, so one is enough to fill it.
    alone = trials.jobs == 1 and (trials.junit or trials.marker)
    needs = Needs(executor.cores if alone else 1, 1 / trials.jobs)

    def visits() -> Iterator[Visit[list[_Trial | NoSampleError]]]:
        for course, seeds in chain([first], batches):
            if not course.error:
                sent.append(course)
                yield Visit(STEP, partial(_batch, trials, seeds), [course.placement], needs)

    for node, batch in run_visits(executor, visits(), trials.jobs):
        course = sent.popleft()
        for trial in batch:
            if course.admits(trial) and isinstance(trial, _Trial):
                yield course, node, trial


def _batch(trials: Trials, seeds: Sequence[int], target: Target) -> list[_Trial | NoSampleError]:
    folder = target.project.root
    if trials.marker and target.lane:
        command = kind_of(target.project).runner.trial(target.lane, trials.marker)
        trials = replace(trials, command=command.words, junit=command.junit)
        folder = target.lane.folder
    # Whether a refusal is one depends on the earlier seeds, which only the driver knows.
    target.accepted = True
    done: list[_Trial | NoSampleError] = []
    with ExitStack() as stack:
        if trials.junit:
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX)
        try:
            done.extend(_trial(trials, target, seed) for seed in seeds)
        except NoSampleError as error:
            done.append(error)
    return done


def require_opened(lanes: Sequence[LaneRecord]) -> None:
    """Rates under several cuDNNs say something of them only if each was opened."""
    if len({(lane.cudnn, lane.folder) for lane in lanes if lane.cudnn}) > 1:
        for lane in lanes:
            if lane.tallies and not (lane.mapped or lane.static or unopened(STEP) in lane.steps):
                lane.steps.append(unopened(STEP))


def _trial(trials: Trials, target: Target, seed: int) -> _Trial:
    extra = {"CUDNN_MATRIX_SEED": str(seed)}
    run, failed = run_with_reports(target, trials.command, trials.cwd, extra, trials.junit)
    ending, log, replay = run.ending, "", ""
    failed[WHOLE] = ending.status != 0 and not any(failed.values())
    if any(failed.values()):
        log = f"{abridged(run.output)}\nWith seed {seed}, the command {ending}"
        replay = _replay_line(trials, target, seed)
    opened = bool(ending.mapped)
    return _Trial(seed, failed, ending.status, ending.seconds, opened, run.refusal, log, replay)


def _to_replay(record: LaneRecord) -> list[int]:
    firsts = [each.failing_seeds[:REPLAYED_SEEDS] for each in record.tallies.values()]
    return list(dict.fromkeys(seed for seeds in firsts for seed in seeds))[:MAX_REPLAYED_SEEDS]


def _replay_line(trials: Trials, target: Target, seed: int) -> str:
    options = [*target.options, "--runs", "1", "--seed", str(seed)]
    return shlex.join(["cudnn-matrix", "flake", *options, "--", *trials.command])


def flakes_of(lanes: Sequence[LaneRecord]) -> list[Flake]:
    """Every test's rates. The correction is for the tests that failed at all."""
    rates: dict[str, list[Rate]] = {}
    for lane in lanes:
        for test, tally in lane.tallies.items():
            rates.setdefault(test, []).append(_rate(lane.name, tally))
    # Where only another lane crashed, the crash is still one of so many runs here.
    for lane in lanes if WHOLE in rates else ():
        if lane.tallies and WHOLE not in lane.tallies:
            rates[WHOLE].append(_rate(lane.name, Tally(len(lane.seeds))))
    failing = {test for test in rates if any(each.failures for each in rates[test])}
    family = sum(len(rates[test]) * (len(rates[test]) - 1) for test in failing)
    flakes = []
    for test in sorted(rates, key=lambda test: (test not in failing, test)):
        pairs = [
            (one.lane, family * statistics.fails_more(_counts(one), _counts(other)))
            for one, other in permutations(rates[test] if test in failing else [], 2)
        ]
        tied = dict.fromkeys(lane for lane, p in pairs if p <= statistics.FALSE_ALARMS)
        p_value = min(1, *(p for _, p in pairs)) if pairs else None
        flakes.append(Flake(test, rates[test], list(tied), p_value))
    return flakes


def _counts(rate: Rate) -> tuple[int, int]:
    return rate.failures, rate.runs


def _rate(lane: str, tally: Tally) -> Rate:
    counts = len(tally.failing_seeds), tally.runs
    follows = None
    if tally.failing_seeds and tally.replays:
        follows = statistics.follows_seed(*counts, tally.replays, tally.failed_replays)
    return Rate(lane, *counts, *statistics.rate_interval(*counts), follows, tally.replay, tally.log)
