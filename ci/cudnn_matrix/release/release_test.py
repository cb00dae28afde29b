"""The release test: every lane's steps, the grid of builds and run times, and the workloads."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from cudnn_matrix.lane.run import check_sources
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.release.differences import Differ, note_loud_noise
from cudnn_matrix.release.flakes import flakes_of, seeds_from
from cudnn_matrix.release.grid import cross
from cudnn_matrix.release.harness import Harness, stored_baseline
from cudnn_matrix.release.journal import Journal, source_digest
from cudnn_matrix.release.lane_steps import LaneOutcome, failure, run_lane_steps
from cudnn_matrix.release.results import FILE, LaneRecord, Results, Status, Step
from cudnn_matrix.release.speed import Plan, compare_speed
from cudnn_matrix.sdk.gpu import find_gpu
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import exclusive, progress, say
from cudnn_matrix.system.errors import CannotRunError, MatrixError
from cudnn_matrix.system.process import cores

# A build keeps about this many cores busy, so lanes run side by side only beyond that.
_CORES_A_LANE = 8
# Each of these holds memory on the GPU.
_DIFF_JOBS = 6


def run_release_test(
    harness: Harness, specs: Sequence[str], baseline: str | None, require_gpu: bool, output: Path
) -> Results:
    project = harness.project
    settings = project.matrix.release
    require_gpu = require_gpu or settings.require_gpu
    if not (project.root / CONFIG).exists():
        raise CannotRunError(f"no {CONFIG} is here or above")
    if not (specs or project.matrix.lanes):
        raise CannotRunError(f"{CONFIG} has no lanes: give --cudnn SPEC")
    if require_gpu and not find_gpu():
        raise CannotRunError("a GPU is required, and there is none here")
    results = Results(task="release-test", declared=list(project.matrix.lanes))
    stored = None
    specs = list(specs or project.matrix.lanes)
    if baseline and (Path(baseline).is_file() or Path(baseline, FILE).is_file()):
        stored = stored_baseline(Path(baseline), list(settings.workloads), results)
    elif baseline:
        harness.provider.identify(baseline)
        specs.insert(0, baseline)
    lanes = _named(harness.provider, specs)

    with exclusive(folder := project.work_folder("release-test")):
        results.source = source_digest(project.root, output)
        journal = Journal(folder, results.source)
        results.steps.append(_hygiene(project))
        abreast = max(1, min(len(lanes), cores() // _CORES_A_LANE))

        def run(name: str) -> LaneOutcome:
            return run_lane_steps(harness, journal, name, lanes[name], cores() // abreast)

        tested: list[LaneOutcome] = []
        with progress("release test", "lanes") as on_progress:
            on_progress(0, len(lanes))
            for each in harness.executor.map(run, lanes, abreast):
                tested.append(each)
                on_progress(len(tested), len(lanes))
        results.lanes = [each.record for each in tested]
        results.flakes = flakes_of(results.lanes)
        _cross(harness, tested, results)
        _diff(harness, tested, results)
        _time(project, tested, stored, bool(baseline), require_gpu, results)
        journal.clear()
    return results


def _named(provider: Provider, specs: Sequence[str]) -> dict[str, str]:
    """Each lane's SPEC, under its name in matrix.toml if it has one, and only once."""
    lanes: dict[str, tuple[str, str]] = {}
    for spec in specs:
        identity = spec
        # The lane's own step will fail with this error, and the others go on.
        with suppress(CannotRunError):
            identity = provider.identify(spec)[0]
        lanes.setdefault(identity, (identity if identity in provider.lanes else spec, spec))
    return dict(lanes.values())


def _hygiene(project: Project) -> Step:
    say("checking the headers")
    listing: list[str] = []
    try:
        check_sources(project, listing.append)
    except MatrixError as error:
        return failure("hygiene", error, "".join(listing))
    return Step("hygiene", Status.PASSED, "no finding")


def _cross(harness: Harness, tested: Sequence[LaneOutcome], results: Results) -> None:
    if not (probe := harness.project.matrix.release.probe):
        results.notes.append(f"Builds were not crossed with run times: {CONFIG} has no probe.")
        return
    if any(each.record.static for each in tested):
        results.notes.append("Builds were not crossed with run times: cuDNN is linked statically.")
        return
    say("opening each wheel under each cuDNN")
    pairs = [
        (build.target, other.record.name, other.runtime)
        for build in tested
        for other in tested
        if build.target and other.runtime
    ]
    results.grid = list(harness.executor.map(lambda pair: cross(probe, *pair), pairs, cores()))


def _diff(harness: Harness, tested: Sequence[LaneOutcome], results: Results) -> None:
    project = harness.project
    able = [t.target for t in tested if t.target and t.target.runtime.can_execute]
    if project.matrix.release.diffs and not able[1:]:
        results.notes.append("Arrays were not compared: that needs two lanes that run on a GPU.")
        return
    for name, table in project.matrix.release.diffs.items():
        words = tuple(word.replace("{root}", str(project.root)) for word in table.run)
        seed, jobs = seeds_from(None, 1)[0], min(cores(), _DIFF_JOBS)
        differ = Differ(name, replace(table, run=words), seed, jobs, None, harness)
        results.differences += differ.compare(able[0], able[1:])
    note_loud_noise(results)


def _time(
    project: Project,
    tested: Sequence[LaneOutcome],
    stored: LaneRecord | None,
    named_baseline: bool,
    require_gpu: bool,
    results: Results,
) -> None:
    settings = project.matrix.release
    able = [t.target for t in tested if t.target and t.target.runtime.can_execute]
    unable: dict[str, list[str]] = {}
    for each in tested:
        if each.runtime and not each.runtime.can_execute:
            why = each.runtime.gpu_refusal
            reason = f"unsupported here: {why}" if why else "there is no GPU here"
            unable.setdefault(reason, []).append(each.record.name)
            each.record.steps.append(Step("speed", Status.SKIPPED, reason))
    for reason, names in unable.items():
        lanes = ", ".join(names)
        results.notes.append(f"Speed and stability on cuDNN were not judged for {lanes}: {reason}.")
    if require_gpu and not able:
        results.steps.append(Step("GPU", Status.ERROR, "it is required, and no lane ran on it"))
    if not able:
        return
    if not settings.workloads:
        results.notes.append(f"Speed was not judged: {CONFIG} has no workloads.")
        return
    if named_baseline and not stored and able[0] is not tested[0].target:
        detail = f"the baseline, {tested[0].record.name}, cannot run here"
        results.steps.append(Step("speed", Status.ERROR, detail))
        return
    if not (stored or able[1:]):
        results.notes.append("Speed was recorded, but not judged: there is no baseline.")
    workloads = {
        name: replace(table, run=tuple(w.replace("{root}", str(project.root)) for w in table.run))
        for name, table in settings.workloads.items()
    }
    plan = Plan(workloads, settings.threshold, settings.budget, settings.trace_variable)
    results.comparisons = compare_speed(plan, stored or able[0], able if stored else able[1:])
