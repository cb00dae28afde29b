"""`cudnn-matrix compare`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import PATH, CommandWithWords


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] -- COMMAND")
@options.cudnn("A side. The first is the baseline.")
@click.option(
    "--baseline", type=PATH, metavar="DIR", help="A stored result to take as the baseline instead."
)
@options.side_variables
@options.timing
@options.running
@options.output("build/results/compare")
def compare(
    cudnn: Sequence[str],
    baseline: Path | None,
    side_variables: options.SideVariables,
    timing: options.Timing,
    running: options.Running,
    output: Path | None,
    words: list[str],
) -> None:
    """Tell whether a command is slower on another cuDNN."""
    from cudnn_matrix.commands import experiments
    from cudnn_matrix.release.harness import stored_baseline
    from cudnn_matrix.release.placements import Placement
    from cudnn_matrix.release.results import Results
    from cudnn_matrix.release.speed import time_on_one_gpu

    results = Results(task="compare", command=experiments.required(words))
    if len(cudnn) + bool(baseline) < 2:
        raise click.UsageError("compare needs two sides: give --cudnn twice, or --baseline too")
    if baseline and side_variables.baseline_env:
        raise click.UsageError("--baseline-env cannot change a stored baseline")
    plan = experiments.plan(words, timing)
    with experiments.open_harness(running) as harness:
        folder = experiments.output_folder("compare", output, baseline)
        executors = experiments.executors(harness, running, folder)
        stored = {
            each.label: stored_baseline(baseline, list(plan.workloads), each.gpu, results)
            for each in executors
            if baseline
        }

        def time(sides: list[Placement], part: Results) -> None:
            candidates = sides if stored else sides[1:]
            experiments.set_variables(side_variables, sides, candidates, part)
            first = stored.get(sides[0].executor.label) or sides[0]
            part.comparisons = time_on_one_gpu(plan, first, candidates)

        experiments.on_each_model(executors, cudnn, time, results, paired=not stored)
    experiments.conclude(results, folder)
