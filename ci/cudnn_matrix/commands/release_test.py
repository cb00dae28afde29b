"""`cudnn-matrix release-test`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import SPEC, Command


@click.command("release-test", cls=Command)
@options.cudnn("A cuDNN to test on.", default="every lane")
@click.option(
    "--baseline",
    type=SPEC,
    metavar="SPEC|DIR",
    help="The cuDNN, or the stored result, that speeds are compared with.",
    show_default="the first lane that the GPU can run",
)
@options.flag("--require-gpu", "Exit 2 if there is no GPU.")
@options.running_lanes
@options.output("build/results/release-test")
def release_test(
    cudnn: Sequence[str],
    baseline: str | None,
    require_gpu: bool,
    running: options.Running,
    output: Path | None,
) -> None:
    """Build, test and time every lane, and give one verdict."""
    from cudnn_matrix.commands import experiments
    from cudnn_matrix.release.release_test import run_release_test

    with experiments.open_harness(running) as harness:
        folder = experiments.output_folder("release-test", output, baseline)
        executors = experiments.executors(harness, running, folder)
        results = run_release_test(executors, cudnn, baseline, require_gpu, folder)
    experiments.conclude(results, folder)
