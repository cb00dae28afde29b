"""`cudnn-matrix bisect`"""

from dataclasses import astuple
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import SPEC, CommandWithWords
from cudnn_matrix.project.config import DIFF_RUNS


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] -- COMMAND")
@click.option("--good", type=SPEC, required=True, help="A cuDNN on which the command is good.")
@click.option("--bad", type=SPEC, required=True, help="One on which it is bad, older or newer.")
@click.option(
    "--runs", type=options.RUNS, metavar="N", help="Bad is a higher failure rate, in so many runs."
)
@options.seed
@options.jobs
@options.flag("--slower", "Bad is a slowdown against the good end.")
@options.timing
@options.flag("--differs", "Bad is a result that differs from the good end's, as for `diff`.")
@options.arrays
@options.running
@options.output("build/results/bisect")
def bisect(
    good: str,
    bad: str,
    runs: int | None,
    seed: int | None,
    jobs: int,
    slower: bool,
    timing: options.Timing,
    differs: bool,
    arrays: options.Arrays,
    running: options.Running,
    output: Path | None,
    words: list[str],
) -> None:
    """Find the first release on which a command is bad.

    The command may be a build: it gets what `run` gives. With --build it may be left out, to find
    the first release on which the project does not build.
    """
    from cudnn_matrix.commands import experiments
    from cudnn_matrix.release import bisection
    from cudnn_matrix.release.flakes import Trials, seeds_from
    from cudnn_matrix.release.results import Results

    only_build = running.build and not (words or runs or slower or differs)
    results = Results(task="bisect", command=words if only_build else experiments.required(words))
    if bool(runs) + slower + differs > 1:
        raise click.UsageError(
            "bad is either a failure rate (--runs), a slowdown (--slower) or a result (--differs)"
        )
    if any(astuple(timing)) and not slower:
        raise click.UsageError("the options of timing need --slower")
    if any(astuple(arrays)) and not differs:
        raise click.UsageError("--rtol, --atol and --layers need --differs")
    if (seed is not None or jobs > 1) and not (runs or differs):
        raise click.UsageError("--seed and --jobs need --runs or --differs")
    with experiments.open_harness(running) as harness:
        criterion: bisection.Criterion = bisection.Fails(words)
        if runs:
            trials = Trials(words, seeds_from(seed, runs), jobs, Path())
            criterion = bisection.FailsOften(trials)
        elif slower:
            criterion = bisection.IsSlower(experiments.plan(words, timing), results)
        elif differs:
            differ = experiments.differ(harness, words, arrays, DIFF_RUNS, seed, jobs)
            criterion = bisection.Differs(differ, results)
        elif only_build:
            criterion, harness.only_build = bisection.Builds(), True
        elif not running.preload:
            harness.may_build = words
        folder = experiments.output_folder("bisect", output)
        executors = experiments.executors(harness, running, folder)
        bisection.bisect(bisection.home(executors, good, bad), good, bad, criterion, results)
    experiments.conclude(results, folder)
