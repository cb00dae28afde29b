"""`cudnn-matrix sdk.conan`"""

from pathlib import Path

import click

from cudnn_matrix.commands.parsing import SPEC, Command, Positional
from cudnn_matrix.project.config import Project


@click.command("sdk.conan", cls=Command)
@click.argument("cudnn", cls=Positional, flags=("--cudnn", "-c"), type=SPEC, metavar="SPEC")
def sdk_conan(cudnn: str) -> None:
    """Describe a cuDNN to your Conan, and print its profile."""
    from cudnn_matrix.lane.conan import Conan
    from cudnn_matrix.sdk.provider import Provider

    provider = Provider(Project.around(Path.cwd()))
    print(Conan().describe(provider.sdk(cudnn)), end="")
