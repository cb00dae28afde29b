"""The tasks of `invoke` and `cudnn-matrix`."""

import shutil
from pathlib import Path

from invoke.collection import Collection
from invoke.context import Context
from invoke.tasks import task

from cudnn_matrix.adopt.init import adopt
from cudnn_matrix.commands import checks as check_tasks
from cudnn_matrix.commands import experiments as release_tasks
from cudnn_matrix.commands.container import container
from cudnn_matrix.commands.wheelhouse import wheelhouse
from cudnn_matrix.lane.conan import Conan
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.report import render
from cudnn_matrix.sdk.lock import LOCK, update_lock
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError


def _provider() -> Provider:
    return Provider(Project.around(Path.cwd()))


@task(name="list")
def list_releases(_: Context) -> None:
    """List the cuDNN releases that can be had, with those pinned and those stored."""
    provider = _provider()
    offer = provider.catalog.offer()
    for problem in offer.problems:
        say(problem)
    print(render.releases(offer.releases, provider.lanes, provider.store.entries()))
    print(f"The store is {provider.store.home}")


@task(iterable=["cudnn"], help={"cudnn": "A SPEC; repeatable. By default, every lane."})
def fetch(_: Context, cudnn: list[str]) -> None:
    """Put cuDNN releases and their toolchains in the store."""
    provider = _provider()
    if not (cudnn or provider.lanes):
        raise CannotRunError(f"no {CONFIG} with lanes is here or above: give --cudnn SPEC")
    for spec in cudnn or provider.lanes:
        found = provider.sdk(spec).cudnn
        print(f"{spec}: cuDNN {dotted(found.version)} in {found.root}", flush=True)


@task(help={"all": "Remove what the lanes need too, and the caches."})
def prune(_: Context, all: bool = False) -> None:
    """Remove from the store what this project's lanes do not need."""
    provider = _provider()
    store = provider.store
    if not (all or provider.lanes):
        raise CannotRunError(f"no {CONFIG} with lanes is here or above: give --all to remove all")
    removed = store.prune(keep=[] if all else sorted(provider.lane_entries()))
    for cache in (store.repodata, store.compiler_cache) if all else ():
        shutil.rmtree(cache, ignore_errors=True)
    print(f"Removed {', '.join(removed) or 'no entry'} from {store.home}")


@task
def lock(_: Context) -> None:
    """Pin the packages of new lanes, and drop the pins that no lane needs."""
    project = Project.around(Path.cwd())
    provider = Provider(project)
    if not provider.lanes:
        raise CannotRunError(f"no {CONFIG} with lanes is here or above")
    pins = update_lock(project.root, provider.lane_entries(), provider.catalog)
    print(f"{LOCK} pins {', '.join(pins)}")


@task(help={"cudnn": "A SPEC."})
def conan(_: Context, cudnn: str) -> None:
    """Describe a cuDNN and its toolchain to your Conan, and print a profile that takes them."""
    print(Conan().describe(_provider().sdk(cudnn)), end="")


@task
def init(_: Context) -> None:
    """Give the CMake project in this folder lanes, checks and a release test."""
    for line in adopt(Path.cwd()):
        print(line)


_SDK = Collection("sdk", list_releases, fetch, prune, lock, conan)
collection = Collection(init, *release_tasks.TASKS, *check_tasks.TASKS, container, wheelhouse, _SDK)
