"""Times workloads under several cuDNNs, and judges each against the baseline."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from cudnn_matrix.project.config import WorkloadTable
from cudnn_matrix.release.blame.accounting import account
from cudnn_matrix.release.blame.tracing import profile
from cudnn_matrix.release.figures import in_unit_of, read_figures
from cudnn_matrix.release.jobs import Needs
from cudnn_matrix.release.placements import Placement, Visit
from cudnn_matrix.release.results import (
    Comparison,
    LaneRecord,
    Series,
    Status,
    Step,
    Timing,
    Verdict,
)
from cudnn_matrix.release.rounds import Benchmark, Side, family_of, run_rounds
from cudnn_matrix.release.statistics import LOOKS
from cudnn_matrix.release.target import NoSampleError, Target, unopened, written
from cudnn_matrix.release.traces import blame, read_operations
from cudnn_matrix.system.console import progress, say
from cudnn_matrix.system.errors import CannotRunError


@dataclass(frozen=True)
class Plan:
    workloads: Mapping[str, WorkloadTable]
    # In per cent, and in seconds.
    threshold: float
    budget: float
    trace_variable: str | None
    # None is an empty folder, for the workloads of matrix.toml.
    cwd: Path | None = None
    # A file of figures that the command writes.
    json: Path | None = None


class _Sampler:
    """One workload on one lane. A run that gives no sample becomes a step of that lane."""

    def __init__(
        self,
        plan: Plan,
        workload: str,
        target: Target,
        failure: Status,
        models: dict[str, Series],
    ) -> None:
        """`models` holds the first value of each figure on any side, whose unit all take."""
        self._plan, self._workload, self._target = plan, workload, target
        self._failure, self._models = failure, models
        self.opened = target.record.static
        self.timing = Timing()
        # The figures of the first run, which every later one must give.
        self.names: set[str] = set()

    def run(self, traced: bool = False) -> bool:
        record = self._target.record
        try:
            figures = self._figures(traced)
        except NoSampleError as error:
            record.steps.append(error.step(self._workload))
            record.timings.pop(self._workload, None)
            say(f"{record.name}: {error}")
            return False
        self.names = set(figures)
        for name, series in () if traced else figures.items():
            if (kept := self.timing.figures.setdefault(name, series)) is not series:
                kept.values += series.values
        record.timings[self._workload] = self.timing
        return True

    def _figures(self, traced: bool) -> dict[str, Series]:
        plan, table = self._plan, self._plan.workloads[self._workload]
        extra = {"BENCHMARK_OUT": "{output}/benchmarks.json"}
        if traced:
            tracing = filter(None, ["CUDNN_MATRIX_TRACE_DIR", plan.trace_variable])
            extra |= dict.fromkeys(tracing, "{output}/traces")
        is_fresh = written(plan.json)
        with self._target.sample(table.run, plan.cwd, extra) as run:
            if run.ending.status != 0:
                raise NoSampleError(self._failure, f"the command {run.ending}", run.output)
            self.opened |= bool(run.ending.mapped)
            try:
                if plan.json and not is_fresh():
                    raise CannotRunError(f"the command did not write {plan.json}")
                files = [plan.json] if plan.json else sorted(run.folder.glob("*.json"))
                figures = read_figures(table, files, run.output, run.ending.seconds)
                if odd := sorted(self.names and self.names ^ set(figures)):
                    raise CannotRunError(
                        f"the figure '{odd[0]}' is in some runs, and not in others"
                    )
                figures = {name: self._in_common_unit(name, s) for name, s in figures.items()}
                if traced:
                    self.timing.operations = read_operations(run.folder / "traces")
                else:
                    self.timing.seconds.append(run.ending.seconds)
            except CannotRunError as error:
                raise NoSampleError(Status.ERROR, str(error), run.output) from error
        return figures

    def _in_common_unit(self, name: str, series: Series) -> Series:
        model = self._models.setdefault(name, series)
        # The first release stored no unit unless the pattern had a group for it. The unit is still
        # the same if the pattern spells it, or if the numbers are too close for another.
        if model.unit == "" and len(model.values) > 1:
            spelt = series.unit in (self._plan.workloads[self._workload].pattern or "").split()
            if spelt or 0.1 < series.values[0] / model.values[0] < 10:
                self._models[name] = model = Series(series.unit, model.higher_is_better, [1])
        return in_unit_of(name, series, model)


def time_on_one_gpu(
    plan: Plan,
    baseline: Placement | LaneRecord,
    candidates: Sequence[Placement],
    must_open: bool = True,
) -> list[Comparison]:
    """All rounds are one job, which has a GPU and its cores to itself."""
    stored = baseline if isinstance(baseline, LaneRecord) else None
    sides = [*([baseline] if isinstance(baseline, Placement) else []), *candidates]
    work = partial(_timed, plan, stored, must_open)
    return Visit("timing", work, sides, Needs(sides[0].executor.cores)).run()


def _timed(
    plan: Plan, stored: LaneRecord | None, must_open: bool, *targets: Target
) -> list[Comparison]:
    if plan.cwd is None:
        rooted = {
            name: structs.replace(table, run=targets[0].rooted(table.run))
            for name, table in plan.workloads.items()
        }
        plan = replace(plan, workloads=rooted)
    return compare_speed(plan, stored or targets[0], targets[0 if stored else 1 :], must_open)


def compare_speed(
    plan: Plan,
    baseline: Target | LaneRecord,
    candidates: Sequence[Target],
    must_open: bool = True,
) -> list[Comparison]:
    """The baseline may be a stored lane. With no candidate, its timings are only recorded."""
    deadline = time.monotonic() + plan.budget
    benchmarks = [
        benchmark
        for name in plan.workloads
        if (benchmark := _warm_up(plan, name, baseline, candidates, must_open))
    ]
    with progress("timing", "rounds at most") as on_progress:
        for _ in run_rounds(benchmarks, lambda: time.monotonic() < deadline):
            on_progress(sum(each.rounds for each in benchmarks), LOOKS[-1] * len(benchmarks))
    targets = {t.record.name: t for t in (baseline, *candidates) if isinstance(t, Target)}

    def traced(workload: str, side: Side) -> Timing:
        if side.measure and side.timing.profile is None:
            command, longest = plan.workloads[workload].run, max(side.timing.seconds)
            side.timing.profile = profile(targets[side.name], command, plan.cwd, longest)
        return side.timing

    comparisons = []
    for benchmark in (each for each in benchmarks if not each.broken):
        workload, first = benchmark.workload, benchmark.baseline
        for side in benchmark.candidates:
            ratios = benchmark.ratios(side, family_of(benchmarks))
            names = workload, first.name, side.name
            comparison = Comparison(*names, benchmark.threshold, benchmark.rounds, ratios)
            if slower := [each for each in ratios if each.verdict is Verdict.SLOWER]:
                old, new = traced(workload, first), traced(workload, side)
                comparison.blame = blame(old.operations, new.operations)
                comparison.account = account(old, new, slower)
            comparisons.append(comparison)
        # A later run may take this one as its stored baseline, which it then cannot trace.
        if isinstance(baseline, Target) and baseline.runtime.gpu:
            traced(workload, first)
    return comparisons


def _warm_up(
    plan: Plan,
    workload: str,
    baseline: Target | LaneRecord,
    candidates: Sequence[Target],
    must_open: bool,
) -> Benchmark | None:
    """Each side's first run fills the caches and is traced, so its figures do not count."""
    say(f"{workload}: warming up, with tracing")
    if isinstance(baseline, Target):
        models: dict[str, Series] = {}
        own = _Sampler(plan, workload, baseline, Status.ERROR, models)
        ready, names, opened = own.run(traced=True), own.names, own.opened
        old, first = baseline.record, Side(baseline.record.name, own.run, own.timing)
    else:
        old, first = baseline, Side(f"stored {baseline.name}", None, baseline.timings[workload])
        models = dict(first.timing.figures)
        ready, names, opened = True, set(models), bool(old.mapped) or old.static
    sides = []
    for target in candidates:
        # A command that fails on the baseline too says nothing of the candidate.
        sampler = _Sampler(plan, workload, target, Status.FAILED if ready else Status.ERROR, models)
        if sampler.run(traced=True) and ready and _shares(workload, names, sampler.names, target):
            sides.append(Side((new := target.record).name, sampler.run, sampler.timing))
            # A stored lane's folder is another machine's.
            same = old.cudnn == new.cudnn and (old.folder == new.folder or not first.measure)
            if must_open and not same and not (opened and sampler.opened):
                new.steps.append(
                    unopened(workload, "the baseline" if sampler.opened else "the command")
                )
    if not ready or (candidates and not sides):
        return None
    threshold = plan.workloads[workload].threshold or plan.threshold
    return Benchmark(workload, first, sides, threshold / 100)


def _shares(workload: str, old: set[str], new: set[str], candidate: Target) -> bool:
    """Whether any figure is on both sides. One that the candidate lost is never a pass."""
    for names, status, detail in (
        (old - new, Status.INCONCLUSIVE, "only the baseline gave"),
        (new - old, Status.SKIPPED, "the baseline did not give"),
    ):
        if names:
            step = Step(workload, status, f"{detail} {'; '.join(sorted(names))}")
            candidate.record.steps.append(step)
    return bool(old & new)
