"""One lane's part of a release test: SDK, build, tests and flake trials."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cudnn_matrix.lane.failure import BuildError
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.lane.run import check_product, run_tests
from cudnn_matrix.release import flakes
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import GLANCE, Executor, Job, Needs, run_job
from cudnn_matrix.release.journal import Journal, file_digest
from cudnn_matrix.release.placements import Placement, labelled, place
from cudnn_matrix.release.results import LaneRecord, Status, Step
from cudnn_matrix.release.target import unopened
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import MatrixError, ProjectError
from cudnn_matrix.system.logs import abridged


@dataclass
class LaneOutcome:
    """As far as a lane got. One with no placement has no cuDNN."""

    record: LaneRecord
    placement: Placement | None = None
    is_built: bool = False


@dataclass(frozen=True)
class _Build:
    step: Step
    # None if nothing was built.
    product: Path | None = None
    # Its trials write one report, and so take turns.
    shares_report: bool = False


def failure(name: str, error: MatrixError | OSError, log: str = "") -> Step:
    status = Status.FAILED if isinstance(error, ProjectError) else Status.ERROR
    first, _, rest = str(error).partition("\n")
    return Step(name, status, first, f"{log}\n{rest}".strip())


def run_lane_steps(
    executor: Executor, journal: Journal, name: str, spec: str, cores: int
) -> LaneOutcome:
    harness = executor.harness
    try:
        placement = place(executor, spec, name)
        key, toolchain = run_job(executor, Job("SDK", partial(_toolchain, spec), GLANCE))
    except (MatrixError, OSError) as error:
        say(f"{(name := labelled(executor, name))}: {error}")
        return LaneOutcome(LaneRecord(name, steps=[failure("SDK", error)]))
    key = labelled(executor, key).replace("/", "-")
    entry = journal.resume(key, placement.record, toolchain, harness.isolated, harness.timeout)
    record = placement.record = entry.record
    name = record.name
    try:
        building = partial(_build, spec, Path(entry.product) if entry.product else None)
        build = placement.run("build", building, placement.build_needs())
    except (MatrixError, OSError) as error:
        build = _Build(failure("build", error))
    if not build.product:
        say(f"{name}: {build.step.detail}")
        record.steps = [build.step]
        return LaneOutcome(record, placement)
    if not executor.is_remote and build.product.is_file():
        entry.product, entry.product_digest = str(build.product), file_digest(build.product)

    def built() -> Step:
        record.evidence = "built"
        return build.step

    def tests() -> Step:
        step, part = placement.run("tests", partial(_test, spec, name, cores), Needs(cores))
        placement.absorb(part)
        return step

    works: dict[str, Callable[[], Step]] = {"build": built, "tests": tests}
    if harness.project.matrix.release.flake_marker:
        works[flakes.STEP] = partial(_trials, placement, cores, build.shares_report)
    for step, work in works.items():
        if any(each.name == step for each in record.steps):
            say(f"{name}: {step}: kept from the run that was cut short")
            continue
        try:
            ended = work()
        except (MatrixError, OSError) as error:
            ended = failure(step, error)
        if ended.status is not Status.PASSED or all(each.name != step for each in record.steps):
            record.steps.append(ended)
        journal.keep(key, entry)
        say(f"{name}: {step}: {record.steps[-1].detail}")
    return LaneOutcome(record, placement, is_built=True)


def _toolchain(spec: str, harness: Harness) -> tuple[str, str]:
    return harness.sdk(spec).name, repr(harness.sdk(spec).toolchain)


def _fresh_log(spec: str, harness: Harness) -> Path:
    log = harness.project.work_folder("lanes", harness.sdk(spec).name, "step.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.unlink(missing_ok=True)
    return log


def _build(spec: str, product: Path | None, harness: Harness) -> _Build:
    log = _fresh_log(spec, harness)
    try:
        lane = harness.lane(spec, log, product)
    except (MatrixError, OSError) as error:
        output = "" if isinstance(error, BuildError) else abridged(log)
        return _Build(failure("build", error, output))
    log.unlink(missing_ok=True)
    step = Step("build", Status.PASSED, lane.product.name if lane.product.is_file() else "compiled")
    try:
        check_product(lane, log.write_text)
    except (MatrixError, OSError) as error:
        step = failure("build", error, abridged(log))
    marker, runner = harness.project.matrix.release.flake_marker, kind_of(harness.project).runner
    return _Build(step, lane.product, bool(marker and runner.trial(lane, marker).junit))


def _test(spec: str, name: str, cores: int, harness: Harness) -> tuple[Step, LaneRecord]:
    settings, log = harness.project.matrix.release, _fresh_log(spec, harness)
    # The tests fetch what they load, and only if there are any.
    target = harness.target(spec, name, settings.test_variables, loading=False)
    lane, record = harness.lane(spec), target.record
    lane = replace(lane, environment=replace(lane.environment, variables=target.variables))
    arguments = [each.replace("{cores}", str(cores)) for each in settings.test_arguments]
    say(f"{name}: testing, with a time-out of {target.timeout:g} s")
    try:
        result = run_tests(lane, arguments, target.timeout, log)
    except (MatrixError, OSError) as error:
        return failure("tests", error, abridged(log)), record
    # A loader's tests open other releases on purpose, so only our own is asked for here.
    own = frozenset(each for each in result.mapped if not target.is_foreign(each))
    target.note(result.mapped if result.faults else own)
    opened = bool(own) or record.static
    if opened:
        record.evidence = str(result.outcomes.evidence(target.runtime.cudnn))
    enough = opened or target.project.matrix.test.evidence == "built"
    if faults := result.faults or ([] if enough else ["the tests never mapped the lane's cuDNN"]):
        fault = ProjectError("\n".join(["; ".join(faults), *result.notes]))
        return failure("tests", fault, abridged(log)), record
    skipped = result.outcomes.skipped
    log.write_text("".join(f"{n} skipped: {why}\n" for why, n in skipped.most_common()))
    counts = f"{result.outcomes.passed} passed, {skipped.total()} skipped"
    detail = "; ".join([counts, *([] if opened else ["no cuDNN was opened"]), *result.notes])
    status = Status.PASSED if result.outcomes.passed else Status.SKIPPED
    return Step("tests", status, detail, abridged(log)), record


def _trials(placement: Placement, cores: int, shares_report: bool) -> Step:
    record, settings = placement.record, placement.executor.harness.project.matrix.release
    seeds = flakes.seeds_from(None, settings.flake_runs)
    trials = flakes.Trials((), seeds, 1 if shares_report else cores, marker=settings.flake_marker)
    testing = replace(placement, variables=dict(settings.test_variables))
    opened = flakes.run_trials(trials, [testing])
    if record.tallies and placement.can_execute and not (opened or record.static):
        record.steps.append(unopened(flakes.STEP))
    tests = "1 test" if len(record.tallies) == 1 else f"{len(record.tallies)} tests"
    detail = f"{tests}, with seeds {seeds[0]} to {seeds[-1]}"
    if failing := sum(bool(each.failing_seeds) for each in record.tallies.values()):
        return Step(flakes.STEP, Status.FAILED, f"failures in {failing} of {detail}")
    return Step(flakes.STEP, Status.PASSED, detail)
