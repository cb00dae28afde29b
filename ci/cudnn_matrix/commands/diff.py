"""`cudnn-matrix diff`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import CommandWithWords
from cudnn_matrix.project.config import DIFF_RUNS, MAX_DIFF_RUNS


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] -- COMMAND")
@options.cudnn("A side. The first is the baseline.")
@options.side_variables
@options.arrays
@click.option(
    "--runs",
    type=click.IntRange(2, MAX_DIFF_RUNS),
    metavar="N",
    default=DIFF_RUNS,
    help="The fewest runs on each side. More are added where the verdict needs them.",
)
@options.seed
@options.jobs
@options.running
@options.output("build/results/diff")
def diff(
    cudnn: Sequence[str],
    side_variables: options.SideVariables,
    arrays: options.Arrays,
    runs: int,
    seed: int | None,
    jobs: int,
    running: options.Running,
    output: Path | None,
    words: list[str],
) -> None:
    """Tell whether a command's results change on another cuDNN.

    It compares the .npy, .npz and .safetensors files that the command leaves in the folder
    $CUDNN_MATRIX_OUTPUT. All runs get one seed, and show how much the command varies by itself.
    """
    from cudnn_matrix.commands import experiments
    from cudnn_matrix.release.differences import note_loud_noise
    from cudnn_matrix.release.placements import Placement
    from cudnn_matrix.release.results import Results

    results = Results(task="diff", command=experiments.required(words))
    if len(cudnn) < 2:
        raise click.UsageError("diff needs two sides: give --cudnn twice")
    with experiments.open_harness(running) as harness:
        folder = experiments.output_folder("diff", output)
        differ = experiments.differ(harness, words, arrays, runs, seed, jobs)

        def compare(sides: list[Placement], part: Results) -> None:
            experiments.set_variables(side_variables, sides, sides[1:], part)
            part.differences = differ.compare(sides[0], sides[1:])

        executors = experiments.executors(harness, running, folder)
        experiments.on_each_model(executors, cudnn, compare, results, paired=True)
    note_loud_noise(results)
    experiments.conclude(results, folder)
