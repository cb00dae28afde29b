"""`cudnn-matrix env`"""

import os
import shlex
from pathlib import Path

import click

from cudnn_matrix.commands.parsing import SPEC, Command
from cudnn_matrix.project.config import Project


@click.command(cls=Command)
@click.option("--cudnn", type=SPEC, required=True, help="The cuDNN.")
def env(cudnn: str) -> None:
    """Print the variables that `run` sets, for a shell.

    \b
    eval "$(cudnn-matrix env --cudnn 9.10)"
    """
    from cudnn_matrix.lane.command import lane_for_commands

    _, variables = lane_for_commands(Project.around(Path.cwd()), cudnn)
    for name, value in sorted(variables.items()):
        click.echo(os.fsencode(f"export {name}={shlex.quote(value)}"))
