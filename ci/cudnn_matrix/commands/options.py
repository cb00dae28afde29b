"""Checks the options that the release tasks share. Invoke hands them over as text."""

import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from cudnn_matrix.project.config import MAX_RUNS, Project, WorkloadTable
from cudnn_matrix.release.flakes import Trials, seeds_from
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.results import FILE
from cudnn_matrix.release.speed import Plan
from cudnn_matrix.report import files
from cudnn_matrix.system.errors import CannotRunError

MAX_JOBS = 256

_HELP = {
    "baseline-env": "NAME=VALUE for the baseline alone; repeatable.",
    "budget": "Seconds after which no round is added. By default, 600.",
    "build": "Build each lane, and run the command in its environment.",
    "candidate-env": "NAME=VALUE for the other sides alone; repeatable.",
    "higher-is-better": "The pattern's number is a throughput, not a time.",
    "jobs": "Runs at a time. By default, 1.",
    "json": "The pytest-benchmark or Google Benchmark JSON that the command writes.",
    "junit": "The JUnit XML that the command writes, if not where it is asked to.",
    "no-venv": "Build with the calling interpreter's packages and the machine's nvcc.",
    "output": "The folder for the results. By default, build/results/TASK.",
    "pattern": "A regular expression with a group around a number in the output.",
    "preload": "Preload cuDNN, so that it wins over an RPATH or a framework's own wheel.",
    "require-gpu": "Exit 2 if there is no GPU.",
    "seed": "The first run's CUDNN_MATRIX_SEED. By default, a random one.",
    "static-cudnn": "cuDNN is linked statically, so the command need not map it.",
    "threshold": "The per cent within which speeds are the same. By default, 10.",
    "timeout": "Seconds after which a run is killed. By default, 1800.",
    "trace-variable": "A variable that makes the command write Chrome traces to a folder.",
}


def described(shared: str, **own: str) -> dict[str, str]:
    return {name: _HELP[name] for name in shared.split()} | own


def command(usage: str) -> list[str]:
    """Invoke's own remainder loses the boundaries of arguments."""
    if "--" not in sys.argv[:-1]:
        raise CannotRunError(f"the command is missing: {usage} -- COMMAND")
    return sys.argv[sys.argv.index("--") + 1 :]


def harness(
    stack: ExitStack, build: bool, no_venv: bool, preload: bool, static: bool, timeout: str | None
) -> Harness:
    if no_venv and not build:
        raise CannotRunError("--no-venv needs --build")
    project = Project.around(Path.cwd())
    seconds = _positive("--timeout", timeout, project.matrix.test.timeout)
    static = static or project.matrix.release.static_cudnn
    return Harness(project, stack, seconds, build, not no_venv, preload, static)


def output_folder(task: str, output: str | None, inputs: Sequence[str | None] = ()) -> Path:
    folder = Path(output or Project.around(Path.cwd()).root / "build/results" / task).resolve()
    for each in filter(None, inputs):
        if Path(each).resolve() in (folder, folder / FILE):
            raise CannotRunError(f"the results would replace {each}: give another --output")
    files.clear(folder)
    return folder


def plan(
    words: Sequence[str],
    json: str | None,
    pattern: str | None,
    higher_is_better: bool,
    threshold: str | None,
    budget: str | None,
    trace_variable: str | None,
) -> Plan:
    settings = Project.around(Path.cwd()).matrix.release
    try:
        workload = WorkloadTable(tuple(words), pattern, higher_is_better)
    except ValueError as error:
        raise CannotRunError(str(error)) from error
    if trace_variable and "=" in trace_variable:
        raise CannotRunError(f"--trace-variable takes a name alone, not '{trace_variable}'")
    return Plan(
        {"the command": workload},
        _positive("--threshold", threshold and threshold.removesuffix("%"), settings.threshold),
        _positive("--budget", budget, settings.budget),
        trace_variable or settings.trace_variable,
        Path.cwd(),
        Path(json).resolve() if json else None,
    )


def trials(
    words: Sequence[str], runs: str, seed: str | None, jobs: str | None, junit: str | None
) -> Trials:
    first = None if seed is None else _whole("--seed", seed, 0, 2**32 - 1)
    seeds = seeds_from(first, _whole("--runs", runs, 1, MAX_RUNS))
    abreast = _whole("--jobs", jobs or "1", 1, MAX_JOBS)
    if junit and abreast > 1:
        raise CannotRunError("runs side by side would share --junit: write to $CUDNN_MATRIX_OUTPUT")
    return Trials(words, seeds, abreast, Path.cwd(), Path(junit).resolve() if junit else None)


def variables(settings: Sequence[str]) -> dict[str, str]:
    for each in settings:
        if each.find("=") < 1:
            raise CannotRunError(f"a variable is given as NAME=VALUE, not as '{each}'")
    return {name: value for name, _, value in (each.partition("=") for each in settings)}


def _positive(flag: str, text: str | None, default: float) -> float:
    try:
        number = default if text is None else float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise CannotRunError(f"{flag} takes a positive number, not '{text}'")
    return number


def _whole(flag: str, text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise CannotRunError(f"{flag} takes a whole number from {least} to {most}, not '{text}'")
    return int(text)
