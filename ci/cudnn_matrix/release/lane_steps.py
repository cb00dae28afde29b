"""One lane's part of a release test: SDK, build, tests and flake trials."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cudnn_matrix.lane.failure import BuildError
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.lane.model import Lane
from cudnn_matrix.lane.protocols import Executor
from cudnn_matrix.lane.run import check_product, fetch_what_loads, run_tests
from cudnn_matrix.release import flakes
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.journal import Journal, file_digest
from cudnn_matrix.release.results import LaneRecord, Status, Step
from cudnn_matrix.release.target import Target, record_of, unopened
from cudnn_matrix.sdk.provider import Runtime
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import MatrixError, ProjectError
from cudnn_matrix.system.logs import abridged


@dataclass
class LaneOutcome:
    """As far as a lane got."""

    record: LaneRecord
    runtime: Runtime | None = None
    target: Target | None = None


def failure(name: str, error: MatrixError | OSError, log: str = "") -> Step:
    status = Status.FAILED if isinstance(error, ProjectError) else Status.ERROR
    first, _, rest = str(error).partition("\n")
    return Step(name, status, first, f"{log}\n{rest}".strip())


def run_lane_steps(
    harness: Harness, journal: Journal, name: str, spec: str, cores: int
) -> LaneOutcome:
    try:
        sdk = harness.sdk(spec)
    except (MatrixError, OSError) as error:
        say(f"{name}: {error}")
        return LaneOutcome(LaneRecord(name, steps=[failure("SDK", error)]))
    inputs = sdk.toolchain, harness.isolated, harness.timeout
    entry = journal.resume(sdk.name, record_of(name, sdk.runtime), *inputs)
    record = entry.record
    log = harness.project.work_folder("lanes", sdk.name, "step.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.unlink(missing_ok=True)
    try:
        lane = harness.lane(sdk, log, Path(entry.product) if entry.product else None)
    except (MatrixError, OSError) as error:
        say(f"{name}: {error}")
        record.steps = [
            failure("build", error, "" if isinstance(error, BuildError) else abridged(log))
        ]
        return LaneOutcome(record, sdk.runtime)
    if lane.product.is_file():
        entry.product, entry.product_digest = str(lane.product), file_digest(lane.product)
    target = harness.of_lane(spec, lane, sdk, record)

    steps = _Steps(target, lane, log, cores, harness.executor)
    works: dict[str, Callable[[], str]] = {"build": steps.built, "tests": steps.tests}
    if harness.project.matrix.release.flake_marker:
        works[flakes.STEP] = steps.trials
    for step, work in works.items():
        if any(each.name == step for each in record.steps):
            say(f"{name}: {step}: kept from the run that was cut short")
            continue
        log.unlink(missing_ok=True)
        try:
            detail = work()
            if not any(each.name == step for each in record.steps):
                record.steps.append(Step(step, Status.PASSED, detail, abridged(log)))
        except (MatrixError, OSError) as error:
            record.steps.append(failure(step, error, abridged(log)))
        journal.keep(sdk.name, entry)
        say(f"{name}: {step}: {record.steps[-1].detail}")
    return LaneOutcome(record, sdk.runtime, target)


@dataclass(frozen=True)
class _Steps:
    """Each returns a line on what it did, or raises."""

    target: Target
    lane: Lane
    log: Path
    cores: int
    executor: Executor

    def built(self) -> str:
        self.target.record.evidence = "built"
        settings = self.lane.project.matrix.release
        if settings.probe or (settings.workloads and self.target.runtime.can_execute):
            fetch_what_loads(self.lane)
        check_product(self.lane, self.log.write_text)
        return self.lane.product.name if self.lane.product.is_file() else "compiled"

    def tests(self) -> str:
        target, where = self.target, self.lane.environment
        settings = target.project.matrix.release
        lane = replace(self.lane, environment=replace(where, variables=self._testing().variables))
        arguments = [each.replace("{cores}", str(self.cores)) for each in settings.test_arguments]
        say(f"{target.record.name}: testing, with a time-out of {target.timeout:g} s")
        result = run_tests(lane, arguments, target.timeout, self.log)
        # A loader's tests open other releases on purpose, so only our own is asked for here.
        own = frozenset(each for each in result.mapped if not target.is_foreign(each))
        target.note(result.mapped if result.faults else own)
        opened = bool(own) or target.record.static
        if opened:
            target.record.evidence = str(result.outcomes.evidence(target.runtime.cudnn))
        enough = opened or target.project.matrix.test.evidence == "built"
        if faults := result.faults or (
            [] if enough else ["the tests never mapped the lane's cuDNN"]
        ):
            raise ProjectError("\n".join(["; ".join(faults), *result.notes]))
        skipped = result.outcomes.skipped
        self.log.write_text("".join(f"{n} skipped: {why}\n" for why, n in skipped.most_common()))
        counts = f"{result.outcomes.passed} passed, {skipped.total()} skipped"
        detail = "; ".join([counts, *([] if opened else ["no cuDNN was opened"]), *result.notes])
        if not result.outcomes.passed:
            target.record.steps.append(Step("tests", Status.SKIPPED, detail, abridged(self.log)))
        return detail

    def trials(self) -> str:
        project, record = self.target.project, self.target.record
        settings = project.matrix.release
        marker, seeds = settings.flake_marker or "", flakes.seeds_from(None, settings.flake_runs)
        trial = kind_of(project).runner.trial(self.lane, marker)
        trials = flakes.Trials(
            trial.words, seeds, 1 if trial.junit else self.cores, junit=trial.junit
        )
        flakes.run_trials(trials, [target := self._testing()], self.executor)
        if record.tallies and target.runtime.can_execute and not (target.openings or record.static):
            record.steps.append(unopened(flakes.STEP))
        tests = "1 test" if len(record.tallies) == 1 else f"{len(record.tallies)} tests"
        detail = f"{tests}, with seeds {seeds[0]} to {seeds[-1]}"
        if failing := sum(bool(each.failing_seeds) for each in record.tallies.values()):
            raise ProjectError(f"failures in {failing} of {detail}")
        return detail

    def _testing(self) -> Target:
        extra = self.target.project.matrix.release.test_variables
        return replace(self.target, variables=self.target.variables | extra)
