"""`cudnn-matrix sdk.lock`"""

from pathlib import Path

import click

from cudnn_matrix.commands.parsing import Command
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.system.errors import CannotRunError


@click.command("sdk.lock", cls=Command)
def sdk_lock() -> None:
    """Pin the packages of new lanes, and drop unused pins."""
    from cudnn_matrix.sdk.lock import LOCK, update_lock
    from cudnn_matrix.sdk.provider import Provider

    project = Project.around(Path.cwd())
    provider = Provider(project)
    if not provider.lanes:
        raise CannotRunError(f"no {CONFIG} with lanes is here or above")
    pins = update_lock(project.root, provider.lane_entries(), provider.catalog)
    print(f"{LOCK} pins {', '.join(pins)}")
