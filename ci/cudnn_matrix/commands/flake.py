"""`cudnn-matrix flake`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import PATH, CommandWithWords


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] -- COMMAND")
@options.cudnn("A cuDNN to run the command under.")
@click.option("--runs", type=options.RUNS, metavar="N", default=300, help="Runs under each cuDNN.")
@options.seed
@options.jobs
@click.option(
    "--junit",
    type=PATH,
    metavar="FILE",
    help="The JUnit XML that the command writes, if not where it is asked to.",
)
@options.running
@options.output("build/results/flake")
def flake(
    cudnn: Sequence[str],
    runs: int,
    seed: int | None,
    jobs: int,
    junit: Path | None,
    running: options.Running,
    output: Path | None,
    words: list[str],
) -> None:
    """Tell whether tests fail more often on another cuDNN."""
    from cudnn_matrix.commands import experiments
    from cudnn_matrix.release import flakes
    from cudnn_matrix.release.results import Results

    results = Results(task="flake", command=experiments.required(words))
    if not cudnn:
        raise click.UsageError("flake needs --cudnn SPEC")
    if junit and jobs > 1:
        raise click.UsageError(
            "runs side by side would share --junit: write to $CUDNN_MATRIX_OUTPUT"
        )
    seeds = flakes.seeds_from(seed, runs)
    trials = flakes.Trials(words, seeds, jobs, Path(), junit)
    with experiments.open_harness(running) as harness:
        folder = experiments.output_folder("flake", output)
        executors = experiments.executors(harness, running, folder)
        experiments.on_each_model(
            executors, cudnn, lambda sides, _: flakes.run_trials(trials, sides), results, False
        )
    results.flakes = flakes.flakes_of(results.lanes)
    flakes.require_opened(results.lanes)
    experiments.conclude(results, folder)
