"""`cudnn-matrix sdk.list`"""

from pathlib import Path

import click

from cudnn_matrix.commands.parsing import Command
from cudnn_matrix.project.config import Project
from cudnn_matrix.system.console import say


@click.command("sdk.list", cls=Command)
def sdk_list() -> None:
    """List the releases on offer, those pinned and those stored."""
    from cudnn_matrix.report import render
    from cudnn_matrix.sdk.provider import Provider

    provider = Provider(Project.around(Path.cwd()))
    offer = provider.catalog.offer()
    for problem in offer.problems:
        say(problem)
    print(render.releases(offer.releases, provider.lanes, provider.store.entries()))
    print(f"The store is {provider.store.home}")
