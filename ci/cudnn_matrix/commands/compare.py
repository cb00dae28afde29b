"""`cudnn-matrix compare`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import PATH, CommandWithWords, Matching

_SETTING = Matching("name=value", "[^=]+=.*", "NAME=VALUE")


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] -- COMMAND")
@options.cudnn("A side. The first is the baseline.")
@click.option(
    "--baseline", type=PATH, metavar="DIR", help="A stored result to take as the baseline instead."
)
@click.option(
    "--baseline-env",
    type=_SETTING,
    multiple=True,
    help="A variable for the baseline alone. Repeatable.",
)
@click.option(
    "--candidate-env",
    type=_SETTING,
    multiple=True,
    help="A variable for the other sides alone. Repeatable.",
)
@options.timing
@options.running
@options.output("build/results/compare")
def compare(
    cudnn: Sequence[str],
    baseline: Path | None,
    baseline_env: Sequence[str],
    candidate_env: Sequence[str],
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
    if baseline and baseline_env:
        raise click.UsageError("--baseline-env cannot change a stored baseline")
    plan = experiments.plan(words, timing)
    stored = stored_baseline(baseline, list(plan.workloads), results) if baseline else None
    with experiments.open_harness(running) as harness:
        folder = experiments.output_folder("compare", output, baseline)
        targets = harness.targets(cudnn)
        candidates = targets if stored else targets[1:]
        for target in targets:
            settings = candidate_env if target in candidates else baseline_env
            target.variables |= dict(each.split("=", 1) for each in settings)
        results.lanes = [each.record for each in targets]
        results.comparisons = compare_speed(plan, stored or targets[0], candidates)
    for side, added in (("baseline", baseline_env), ("candidate", candidate_env)):
        results.notes += [f"The {side} ran with {', '.join(added)}."] if added else []
    experiments.conclude(results, folder)
