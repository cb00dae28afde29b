"""`cudnn-matrix report`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import Command, Positional


@click.command(cls=Command)
@click.argument(
    "dir",
    cls=Positional,
    flags=("--dir",),
    type=click.Path(readable=False, path_type=Path),
    nargs=-1,
    required=True,
)
@options.cudnn("A lane that must be there.", default="those of matrix.toml")
@options.output("build/results/report")
def report(dir: Sequence[Path], cudnn: Sequence[str], output: Path | None) -> None:
    """Merge results from several machines into one verdict."""
    from cudnn_matrix.commands import experiments
    from cudnn_matrix.release.merge import merge

    folder = experiments.output_folder("report", output, *dir)
    experiments.conclude(merge(dir, cudnn), folder)
