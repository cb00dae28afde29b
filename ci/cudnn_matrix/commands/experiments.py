"""What the commands of release/ do alike: turn their options into plans, and show the verdict."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from cudnn_matrix.commands.options import Arrays, Running, SideVariables, Timing
from cudnn_matrix.project.config import DiffTable, Project, WorkloadTable
from cudnn_matrix.release.differences import Differ
from cudnn_matrix.release.executors.local import LocalExecutor
from cudnn_matrix.release.executors.ray_cluster import connected
from cudnn_matrix.release.flakes import seeds_from
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.jobs import Executor, side_by_side
from cudnn_matrix.release.placements import Placement, prepare_all, share_out
from cudnn_matrix.release.results import FILE, Results
from cudnn_matrix.release.speed import Plan
from cudnn_matrix.release.verdict import EXIT_STATUS, judged
from cudnn_matrix.report import files, text
from cudnn_matrix.system.errors import CannotRunError


def required(words: list[str]) -> list[str]:
    if not words:
        raise click.UsageError("the command is missing: end with -- COMMAND")
    return words


@contextmanager
def open_harness(running: Running) -> Iterator[Harness]:
    if running.no_venv and not running.build:
        raise click.UsageError("--no-venv needs --build")
    project = Project.around(Path.cwd())
    with ExitStack() as stack:
        yield Harness(
            project,
            stack,
            timeout=running.timeout or project.matrix.test.timeout,
            build=running.build,
            isolated=not running.no_venv,
            preload=running.preload,
            static=running.static_cudnn or project.matrix.release.static_cudnn,
        )


def executors(harness: Harness, running: Running, output: Path) -> list[Executor]:
    """This machine, or a cluster's nodes by their model of GPU. They last as the harness does."""
    if running.ray:
        return harness.stack.enter_context(connected(running.ray, harness, output))
    return [LocalExecutor(harness)]


def on_each_model(
    executors: Sequence[Executor],
    specs: Sequence[str],
    experiment: Callable[[list[Placement], Results], object],
    results: Results,
    paired: bool,
) -> None:
    """Runs the experiment apart on each model of GPU, and gathers what it found in `results`."""

    def run(share: tuple[Executor, list[str]]) -> Results:
        placements = prepare_all(*share)
        part = Results(task=results.task, lanes=[each.record for each in placements])
        experiment(placements, part)
        return part

    for part in side_by_side(run, share_out(executors, specs, results, paired)):
        results.include(part)


def plan(words: Sequence[str], timing: Timing) -> Plan:
    settings = Project.around(Path.cwd()).matrix.release
    try:
        workload = WorkloadTable(tuple(words), timing.pattern, timing.higher_is_better)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    return Plan(
        {"the command": workload},
        timing.threshold or settings.threshold,
        timing.budget or settings.budget,
        timing.trace_variable or settings.trace_variable,
        Path(),
        timing.json,
    )


def differ(
    harness: Harness, words: Sequence[str], arrays: Arrays, runs: int, seed: int | None, jobs: int
) -> Differ:
    # PyTorch would open its own cuDNN. A built lane has already taken the place of that.
    harness.preload |= arrays.layers and not harness.build
    settings = DiffTable(tuple(words), arrays.rtol, arrays.atol, arrays.layers, runs)
    return Differ("the command", settings, seeds_from(seed, 1)[0], jobs, Path())


def set_variables(
    given: SideVariables,
    sides: Sequence[Placement],
    candidates: Sequence[Placement],
    results: Results,
) -> None:
    for placement in sides:
        settings = given.candidate_env if placement in candidates else given.baseline_env
        placement.variables |= dict(each.split("=", 1) for each in settings)
    for side, added in (("baseline", given.baseline_env), ("candidate", given.candidate_env)):
        results.notes += [f"The {side} ran with {', '.join(added)}."] if added else []


def output_folder(task: str, output: Path | None, *inputs: Path | str | None) -> Path:
    """Emptied of earlier results, unless those are among the `inputs`."""
    folder = (output or Project.around(Path.cwd()).root / "build/results" / task).resolve()
    for each in filter(None, inputs):
        if Path(each).resolve() in (folder, folder / FILE):
            raise CannotRunError(f"the results would replace {each}: give another --output")
    files.clear(folder)
    return folder


def conclude(results: Results, folder: Path) -> None:
    context = click.get_current_context()
    if context.command.name == results.task:
        results.invocation = context.meta["invocation"]
    results = judged(results)
    files.write(results, folder)
    print(text.terminal(results), flush=True)
    print(f"The report is {folder / files.PAGE}")
    context.exit(EXIT_STATUS[results.status])
