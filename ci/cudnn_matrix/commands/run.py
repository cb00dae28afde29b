"""`cudnn-matrix run`"""

from pathlib import Path

import click

from cudnn_matrix.commands.parsing import SPEC, CommandWithWords
from cudnn_matrix.project.config import Project


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] -- COMMAND")
@click.option("--cudnn", type=SPEC, required=True, help="The cuDNN.")
def run(cudnn: str, words: list[str]) -> None:
    """Run a command with a cuDNN and its CUDA first in reach.

    The compilers, the linker, pkg-config, CMake and the loader all find them. The exit status is
    the command's.
    """
    from cudnn_matrix.lane.command import run_command

    if not words:
        raise click.UsageError("the command is missing: end with -- COMMAND")
    click.get_current_context().exit(run_command(Project.around(Path.cwd()), cudnn, words))
