"""The tasks that run something under several cuDNNs. docs/release-test.md is their manual."""

from contextlib import ExitStack
from pathlib import Path

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import task

from cudnn_matrix.commands import options
from cudnn_matrix.commands.options import described
from cudnn_matrix.release import bisection
from cudnn_matrix.release.flakes import flakes_of, require_opened, run_trials
from cudnn_matrix.release.harness import stored_baseline
from cudnn_matrix.release.merge import merge
from cudnn_matrix.release.release_test import run_release_test
from cudnn_matrix.release.results import Results
from cudnn_matrix.release.speed import compare_speed
from cudnn_matrix.release.verdict import EXIT_STATUS, judged
from cudnn_matrix.report import files, text
from cudnn_matrix.system.errors import CannotRunError

_RUNNING = "build no-venv preload static-cudnn timeout output"
_TIMING = "json pattern higher-is-better threshold budget trace-variable"


@task(
    iterable=["cudnn"],
    auto_shortflags=False,
    help=described(
        "require-gpu no-venv static-cudnn timeout output",
        cudnn="A SPEC; repeatable. By default, every lane.",
        baseline="A SPEC, or a stored result. By default, the first lane that the GPU can run.",
    ),
)
def release_test(
    _: Context,
    cudnn: list[str],
    baseline: str | None = None,
    require_gpu: bool = False,
    static_cudnn: bool = False,
    no_venv: bool = False,
    timeout: str | None = None,
    output: str | None = None,
) -> None:
    """Build and test every lane, run flake trials and workloads, and give one verdict."""
    with ExitStack() as stack:
        harness = options.harness(stack, True, no_venv, False, static_cudnn, timeout)
        folder = options.output_folder("release-test", output, [baseline])
        results = run_release_test(harness, cudnn, baseline, require_gpu, folder)
    _conclude(results, folder)


@task(
    iterable=["cudnn", "baseline_env", "candidate_env"],
    auto_shortflags=False,
    help=described(
        f"{_TIMING} baseline-env candidate-env {_RUNNING}",
        cudnn="A SPEC; repeatable. The first is the baseline.",
        baseline="A stored result to take as the baseline instead.",
    ),
)
def compare(
    _: Context,
    cudnn: list[str],
    baseline_env: list[str],
    candidate_env: list[str],
    baseline: str | None = None,
    json: str | None = None,
    pattern: str | None = None,
    higher_is_better: bool = False,
    threshold: str | None = None,
    budget: str | None = None,
    trace_variable: str | None = None,
    build: bool = False,
    no_venv: bool = False,
    preload: bool = False,
    static_cudnn: bool = False,
    timeout: str | None = None,
    output: str | None = None,
) -> None:
    """Tell whether a command is slower on another cuDNN: compare --cudnn A --cudnn B -- COMMAND"""
    results = Results(task="compare", command=options.command("compare --cudnn A --cudnn B"))
    if len(cudnn) + bool(baseline) < 2:
        raise CannotRunError("compare needs two sides: give --cudnn twice, or --baseline too")
    if baseline and baseline_env:
        raise CannotRunError("--baseline-env cannot change a stored baseline")
    plan = options.plan(
        results.command, json, pattern, higher_is_better, threshold, budget, trace_variable
    )
    old, new = options.variables(baseline_env), options.variables(candidate_env)
    stored = stored_baseline(Path(baseline), list(plan.workloads), results) if baseline else None
    with ExitStack() as stack:
        harness = options.harness(stack, build, no_venv, preload, static_cudnn, timeout)
        folder = options.output_folder("compare", output, [baseline])
        targets = harness.targets(cudnn)
        candidates = targets if stored else targets[1:]
        for target in targets:
            target.variables |= new if target in candidates else old
        results.lanes = [each.record for each in targets]
        results.comparisons = compare_speed(plan, stored or targets[0], candidates)
    for side, added in (("baseline", baseline_env), ("candidate", candidate_env)):
        results.notes += [f"The {side} ran with {', '.join(added)}."] if added else []
    _conclude(results, folder)


@task(
    iterable=["cudnn"],
    auto_shortflags=False,
    help=described(
        f"seed jobs junit {_RUNNING}",
        cudnn="A SPEC; repeatable.",
        runs="Runs under each cuDNN. By default, 300.",
    ),
)
def flake(
    _: Context,
    cudnn: list[str],
    runs: str | None = None,
    seed: str | None = None,
    jobs: str | None = None,
    junit: str | None = None,
    build: bool = False,
    no_venv: bool = False,
    preload: bool = False,
    static_cudnn: bool = False,
    timeout: str | None = None,
    output: str | None = None,
) -> None:
    """Tell whether tests fail more on another cuDNN: flake --cudnn A --cudnn B -- COMMAND"""
    results = Results(task="flake", command=options.command("flake --cudnn A --cudnn B"))
    if not cudnn:
        raise CannotRunError("flake needs --cudnn SPEC")
    trials = options.trials(results.command, runs or "300", seed, jobs, junit)
    with ExitStack() as stack:
        harness = options.harness(stack, build, no_venv, preload, static_cudnn, timeout)
        folder = options.output_folder("flake", output)
        targets = harness.targets(cudnn)
        run_trials(trials, targets, harness.executor)
    results.lanes = [each.record for each in targets]
    results.flakes = flakes_of(results.lanes)
    require_opened(results.lanes)
    _conclude(results, folder)


@task(
    auto_shortflags=False,
    help=described(
        f"seed jobs {_TIMING} {_RUNNING}",
        good="A SPEC on which the command is good.",
        bad="A SPEC on which it is bad; older or newer.",
        runs="Bad is a higher failure rate, in so many runs.",
        slower="Bad is a slowdown against the good end.",
    ),
)
def bisect(
    _: Context,
    good: str | None = None,
    bad: str | None = None,
    runs: str | None = None,
    seed: str | None = None,
    jobs: str | None = None,
    slower: bool = False,
    json: str | None = None,
    pattern: str | None = None,
    higher_is_better: bool = False,
    threshold: str | None = None,
    budget: str | None = None,
    trace_variable: str | None = None,
    build: bool = False,
    no_venv: bool = False,
    preload: bool = False,
    static_cudnn: bool = False,
    timeout: str | None = None,
    output: str | None = None,
) -> None:
    """Find the first release on which a command is bad: bisect --good A --bad B -- COMMAND"""
    results = Results(task="bisect", command=options.command("bisect --good A --bad B"))
    timing = json, pattern, higher_is_better, threshold, budget, trace_variable
    if not (good and bad):
        raise CannotRunError("bisect needs --good SPEC and --bad SPEC")
    if runs and slower:
        raise CannotRunError("bad is either a failure rate (--runs) or a slowdown (--slower)")
    if (any(timing) and not slower) or ((seed or jobs) and not runs):
        raise CannotRunError("the options of timing need --slower; --seed and --jobs need --runs")
    with ExitStack() as stack:
        harness = options.harness(stack, build, no_venv, preload, static_cudnn, timeout)
        criterion: bisection.Criterion = bisection.Fails(results.command)
        if runs:
            trials = options.trials(results.command, runs, seed, jobs, None)
            criterion = bisection.FailsOften(trials, harness.executor)
        elif slower:
            criterion = bisection.IsSlower(options.plan(results.command, *timing), results)
        folder = options.output_folder("bisect", output)
        bisection.bisect(harness, good, bad, criterion, results)
    _conclude(results, folder)


@task(
    iterable=["dir", "cudnn"],
    auto_shortflags=False,
    help=described(
        "output",
        dir="A folder of results; repeatable, and the flag may be left out.",
        cudnn="A lane that must be there; repeatable. By default, those of matrix.toml.",
    ),
)
def report(_: Context, dir: list[str], cudnn: list[str], output: str | None = None) -> None:
    """Merge results from several machines into one verdict: report DIR..."""
    if not dir:
        raise CannotRunError("report needs a folder of results: report DIR...")
    folder = options.output_folder("report", output, dir)
    _conclude(merge([Path(each) for each in dir], cudnn), folder)


def _conclude(results: Results, folder: Path) -> None:
    results = judged(results)
    files.write(results, folder)
    print(text.terminal(results), flush=True)
    print(f"The report is {folder / files.PAGE}")
    if status := EXIT_STATUS[results.status]:
        raise Exit(code=status)


TASKS = (release_test, compare, flake, bisect, report)
