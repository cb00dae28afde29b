"""`cudnn-matrix init`"""

from pathlib import Path

import click

from cudnn_matrix.commands.parsing import Command


@click.command(cls=Command)
def init() -> None:
    """Give the project in this folder lanes and a release test."""
    from cudnn_matrix.adopt.init import adopt

    for line in adopt(Path.cwd()):
        print(line)
