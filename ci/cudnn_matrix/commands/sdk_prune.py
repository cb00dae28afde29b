"""`cudnn-matrix sdk.prune`"""

import shutil
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import Command
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.system.errors import CannotRunError


@click.command("sdk.prune", cls=Command)
@options.flag("--all", "Remove what the lanes need too, and the caches.", "-a")
def sdk_prune(all: bool) -> None:
    """Remove from the store what this project's lanes do not need."""
    from cudnn_matrix.sdk.provider import Provider

    provider = Provider(Project.around(Path.cwd()))
    store = provider.store
    if not (all or provider.lanes):
        raise CannotRunError(f"no {CONFIG} with lanes is here or above: give --all to remove all")
    removed = store.prune(keep=[] if all else sorted(provider.lane_entries()))
    for cache in (store.repodata, store.compiler_cache) if all else ():
        shutil.rmtree(cache, ignore_errors=True)
    print(f"Removed {', '.join(removed) or 'no entry'} from {store.home}")
