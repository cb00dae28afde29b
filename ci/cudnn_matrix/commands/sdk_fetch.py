"""`cudnn-matrix sdk.fetch`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import Command
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.system.errors import CannotRunError


@click.command("sdk.fetch", cls=Command)
@options.cudnn("A cuDNN to fetch.", "-c", default="every lane")
@options.flag("--libraries", "Also CUDA's real libraries, a gigabyte, before anything needs them.")
def sdk_fetch(cudnn: Sequence[str], libraries: bool) -> None:
    """Put cuDNN releases and their toolchains in the store."""
    from cudnn_matrix.sdk.model import dotted
    from cudnn_matrix.sdk.provider import Provider

    provider = Provider(project := Project.around(Path.cwd()))
    if not (cudnn or provider.lanes):
        raise CannotRunError(f"no {CONFIG} with lanes is here or above: give --cudnn SPEC")
    for spec in cudnn or provider.lanes:
        found = (sdk := provider.sdk(spec)).cudnn
        if project.matrix.build.toolkit:
            provider.toolkit(sdk)
        if libraries:
            provider.fetch_real(sdk)
        print(f"{spec}: cuDNN {dotted(found.version)} in {found.root}", flush=True)
