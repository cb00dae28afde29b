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
    from cudnn_matrix.release.results import Results
    from cudnn_matrix.release.speed import compare_speed

    results = Results(task="compare", command=experiments.required(words))
    if len(cudnn) + bool(baseline) < 2:
        raise click.UsageError("compare needs two sides: give --cudnn twice, or --baseline too")
    if baseline and side_variables.baseline_env:
        raise click.UsageError("--baseline-env cannot change a stored baseline")
    plan = experiments.plan(words, timing)
    stored = stored_baseline(baseline, list(plan.workloads), results) if baseline else None
    with experiments.open_harness(running) as harness:
        folder = experiments.output_folder("compare", output, baseline)
        targets = harness.targets(cudnn)
        candidates = targets if stored else targets[1:]
        experiments.set_variables(side_variables, targets, candidates, results)
        results.lanes = [each.record for each in targets]
        results.comparisons = compare_speed(plan, stored or targets[0], candidates)
    experiments.conclude(results, folder)
