"""Repeats a command with recorded seeds, and tells whether lanes fail at different rates."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from cudnn_matrix.lane.protocols import Executor
from cudnn_matrix.release import statistics
from cudnn_matrix.release.reports import run_with_reports
from cudnn_matrix.release.results import Flake, LaneRecord, Rate, Status, Tally
from cudnn_matrix.release.target import NoSampleError, Target, unopened
from cudnn_matrix.system.console import progress
from cudnn_matrix.system.logs import abridged

STEP = "trials"
# Stands for the tests when there is no JUnit XML, or when it does not account for a failure.
WHOLE = "the command"
REPLAYED_SEEDS = 2
REPLAYS = 5
MAX_REPLAYED_SEEDS = 6
MAX_HANGS = 3


@dataclass(frozen=True)
class Trials:
    command: Sequence[str]
    seeds: range
    jobs: int = 1
    # None is an empty folder.
    cwd: Path | None = None
    # A JUnit file that the command writes.
    junit: Path | None = None


def seeds_from(first: int | None, runs: int) -> range:
    # Below 2**31, which every generator takes.
    first = secrets.randbelow(2**30) if first is None else first
    return range(first, first + runs)


def run_trials(
    trials: Trials, targets: Sequence[Target], executor: Executor, replaying: bool = True
) -> None:
    """Fills in each target's record. All get the same seeds, and take turns."""
    stopped: dict[str, NoSampleError] = {}

    def attempt(job: tuple[Target, int]) -> tuple[dict[str, bool], str]:
        target, seed = job
        try:
            return ({}, "") if target.record.name in stopped else _trial(trials, target, seed)
        except NoSampleError as error:
            stopped.setdefault(target.record.name, error)
            return {}, ""

    jobs = [(target, seed) for seed in trials.seeds for target in targets]
    with progress(", ".join(each.record.name for each in targets), "trials") as on_progress:
        for index, (failed, log) in enumerate(executor.map(attempt, jobs, trials.jobs)):
            target, seed = jobs[index]
            for test in failed:
                tally = target.record.tallies.setdefault(test, Tally())
                tally.runs += 1
                if failed[test]:
                    tally.failing_seeds.append(seed)
                    tally.log = tally.log or log
                    tally.replay = tally.replay or _replay_line(trials, target, seed)
            on_progress(index + 1, len(jobs))

    seeds = [(s, seed) for s in targets if replaying for seed in _to_replay(s.record)]
    jobs = seeds * REPLAYS if len(trials.seeds) > 1 else []
    replays = executor.map(attempt, jobs, trials.jobs)
    for (target, seed), (failed, _) in zip(jobs, replays, strict=True):
        for test, tally in target.record.tallies.items():
            if test in failed and seed in tally.failing_seeds:
                tally.replays += 1
                tally.failed_replays += failed[test]

    for record in (each.record for each in targets):
        record.seeds = list(trials.seeds)
        if len(record.tallies) > 1 and not record.tallies[WHOLE].failing_seeds:
            del record.tallies[WHOLE]
        if error := stopped.get(record.name):
            record.steps.append(error.step(STEP))
            # Failures that were seen before still count, unless the refusal explains them.
            seen = {} if error.status is Status.INCOMPATIBLE else record.tallies
            record.tallies = {test: each for test, each in seen.items() if each.failing_seeds}


def require_opened(lanes: Sequence[LaneRecord]) -> None:
    """Rates under several cuDNNs say something of them only if each was opened."""
    if len({(lane.cudnn, lane.folder) for lane in lanes if lane.cudnn}) > 1:
        for lane in lanes:
            if lane.tallies and not (lane.mapped or lane.static or unopened(STEP) in lane.steps):
                lane.steps.append(unopened(STEP))


def _trial(trials: Trials, target: Target, seed: int) -> tuple[dict[str, bool], str]:
    extra = {"CUDNN_MATRIX_SEED": str(seed)}
    run, failed = run_with_reports(target, trials.command, trials.cwd, extra, trials.junit)
    if target.hangs >= MAX_HANGS and not target.accepted:
        detail = f"{MAX_HANGS} runs hung before any passed, so the trials were given up"
        raise NoSampleError(Status.FAILED, detail, run.output)
    failed[WHOLE] = run.ending.status != 0 and not any(failed.values())
    return failed, f"{abridged(run.output)}\nWith seed {seed}, the command {run.ending}"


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
