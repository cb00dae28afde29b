"""The release test: every lane's steps, the grid of builds and run times, and the workloads."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cudnn_matrix.lane.run import check_sources
from cudnn_matrix.project.config import CONFIG, Project, ReleaseTable
from cudnn_matrix.release.differences import Differ, note_loud_noise
from cudnn_matrix.release.flakes import flakes_of, seeds_from
from cudnn_matrix.release.grid import cross_all
from cudnn_matrix.release.harness import stored_baseline
from cudnn_matrix.release.jobs import Executor, side_by_side
from cudnn_matrix.release.journal import Journal, source_digest
from cudnn_matrix.release.lane_steps import LaneOutcome, failure, run_lane_steps
from cudnn_matrix.release.placements import CORES_A_BUILD, Placement, identify, share_out
from cudnn_matrix.release.results import FILE, LaneRecord, Results, Status, Step
from cudnn_matrix.release.speed import Plan, time_on_one_gpu
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import exclusive, progress, say
from cudnn_matrix.system.errors import CannotRunError, MatrixError

# Each of these holds memory on the GPU.
_DIFF_JOBS = 6


def run_release_test(
    executors: Sequence[Executor],
    specs: Sequence[str],
    baseline: str | None,
    require_gpu: bool,
    output: Path,
) -> Results:
    harness = executors[0].harness
    project, settings = harness.project, harness.project.matrix.release
    require_gpu = require_gpu or settings.require_gpu
    if not (project.root / CONFIG).exists():
        raise CannotRunError(f"no {CONFIG} is here or above")
    if not (specs or project.matrix.lanes):
        raise CannotRunError(f"{CONFIG} has no lanes: give --cudnn SPEC")
    if require_gpu and not executors[0].gpu:
        where = "in the cluster" if executors[0].is_remote else "here"
        raise CannotRunError(f"a GPU is required, and there is none {where}")
    results = Results(task="release-test", declared=list(project.matrix.lanes))
    stored: dict[str, LaneRecord] = {}
    specs = list(specs or project.matrix.lanes)
    if baseline and (Path(baseline).is_file() or Path(baseline, FILE).is_file()):
        workloads = list(settings.workloads)
        for each in executors:
            stored[each.label] = stored_baseline(Path(baseline), workloads, each.gpu, results)
    elif baseline:
        identify(executors[0], [baseline])
        specs.insert(0, baseline)
    names = _named(harness.provider, specs)
    shares = share_out(executors, list(names), results)

    with exclusive(folder := project.work_folder("release-test")):
        results.source = source_digest(project.root, output)
        journal = Journal(folder, results.source)
        results.steps.append(_hygiene(project))

        def on_one_model(share: tuple[Executor, list[str]]) -> Results:
            executor, lanes = share
            tested = _run_lanes(executor, journal, {spec: names[spec] for spec in lanes})
            part = Results(task=results.task, lanes=[each.record for each in tested])
            _cross(settings, tested, part)
            _diff(settings, _able(tested), part)
            _time(settings, tested, stored.get(executor.label), lanes[0] == baseline, part)
            if require_gpu and not _able(tested):
                part.steps.append(
                    Step("GPU", Status.ERROR, "it is required, and no lane ran on it")
                )
            return part

        for part in side_by_side(on_one_model, shares):
            results.include(part)
        results.flakes = flakes_of(results.lanes)
        journal.clear()
    return results


def _run_lanes(executor: Executor, journal: Journal, names: dict[str, str]) -> list[LaneOutcome]:
    """On a cluster all start at once, and their jobs wait there for room."""
    abreast = max(1, min(len(names), executor.cores // CORES_A_BUILD))
    cores = executor.cores if executor.is_remote else executor.cores // abreast

    def run(spec: str) -> LaneOutcome:
        return run_lane_steps(executor, journal, names[spec], spec, cores)

    tested: list[LaneOutcome] = []
    with progress("release test", "lanes") as on_progress:
        on_progress(0, len(names))
        for each in side_by_side(run, list(names), None if executor.is_remote else abreast):
            tested.append(each)
            on_progress(len(tested), len(names))
    return tested


def _able(tested: Sequence[LaneOutcome]) -> list[Placement]:
    return [t.placement for t in tested if t.placement and t.is_built and t.placement.can_execute]


def _named(provider: Provider, specs: Sequence[str]) -> dict[str, str]:
    """Each lane's name by its SPEC: that of matrix.toml if it has one. A lane counts once."""
    lanes: dict[str, tuple[str, str]] = {}
    for spec in specs:
        identity = spec
        # The lane's own step will fail with this error, and the others go on.
        with suppress(CannotRunError):
            identity = provider.identify(spec)[0]
        lanes.setdefault(identity, (spec, identity if identity in provider.lanes else spec))
    return dict(lanes.values())


def _hygiene(project: Project) -> Step:
    say("checking the headers")
    listing: list[str] = []
    try:
        check_sources(project, listing.append)
    except MatrixError as error:
        return failure("hygiene", error, "".join(listing))
    return Step("hygiene", Status.PASSED, "no finding")


def _cross(settings: ReleaseTable, tested: Sequence[LaneOutcome], results: Results) -> None:
    if not (probe := settings.probe):
        results.notes.append(f"Builds were not crossed with run times: {CONFIG} has no probe.")
        return
    if any(each.record.static for each in tested):
        results.notes.append("Builds were not crossed with run times: cuDNN is linked statically.")
        return
    say("opening each wheel under each cuDNN")
    builds = [each.placement for each in tested if each.placement and each.is_built]
    results.grid = cross_all(probe, builds, [each.placement for each in tested if each.placement])


def _diff(settings: ReleaseTable, able: Sequence[Placement], results: Results) -> None:
    if settings.diffs and not able[1:]:
        results.notes.append("Arrays were not compared: that needs two lanes that run on a GPU.")
        return
    for name, table in settings.diffs.items():
        seed, jobs = seeds_from(None, 1)[0], min(able[0].executor.cores, _DIFF_JOBS)
        results.differences += Differ(name, table, seed, jobs, None).compare(able[0], able[1:])
    note_loud_noise(results)


def _time(
    settings: ReleaseTable,
    tested: Sequence[LaneOutcome],
    stored: LaneRecord | None,
    named_baseline: bool,
    results: Results,
) -> None:
    able = _able(tested)
    unable: dict[str, list[str]] = {}
    for each in tested:
        if each.placement and not each.placement.can_execute:
            why = each.placement.refusal
            reason = f"unsupported here: {why}" if why else "there is no GPU here"
            unable.setdefault(reason, []).append(each.record.name)
            each.record.steps.append(Step("speed", Status.SKIPPED, reason))
    for reason, names in unable.items():
        lanes = ", ".join(names)
        results.notes.append(f"Speed and stability on cuDNN were not judged for {lanes}: {reason}.")
    if not able:
        return
    if not settings.workloads:
        results.notes.append(f"Speed was not judged: {CONFIG} has no workloads.")
        return
    if named_baseline and able[0] is not tested[0].placement:
        detail = f"the baseline, {tested[0].record.name}, cannot run here"
        results.steps.append(Step("speed", Status.ERROR, detail))
        return
    if not (stored or able[1:]):
        results.notes.append("Speed was recorded, but not judged: there is no baseline.")
    plan = Plan(settings.workloads, settings.threshold, settings.budget, settings.trace_variable)
    results.comparisons = time_on_one_gpu(plan, stored or able[0], able if stored else able[1:])
