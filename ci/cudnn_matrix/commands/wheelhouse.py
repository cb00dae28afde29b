"""`cudnn-matrix wheelhouse`"""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import Command, Matching
from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import CannotRunError


@click.command(cls=Command)
@click.option(
    "--python",
    type=Matching("version", r"3\.(1[1-9]|[2-9]\d)(\.\d+)?", "a version from 3.11 on"),
    help="The host's version of Python, such as 3.12.",
    show_default="this one's",
)
@click.option(
    "--without",
    metavar="NAMES",
    multiple=True,
    help="Packages that the host has, with commas between. Repeatable.",
)
@click.option(
    "--cuda",
    type=Matching("major", r"[1-9]\d", "a major version such as 13"),
    help="Add the tests' GPU requirements, for this version of CUDA.",
)
@options.output("build/wheelhouse", "The folder for the wheels.")
def wheelhouse(
    python: str | None, without: Sequence[str], cuda: str | None, output: Path | None
) -> None:
    """Pack the tools' and the lanes' wheels for an offline host."""
    from packaging.utils import canonicalize_name

    from cudnn_matrix.wheelhouse.pack import lane_requirements, pack

    names = {canonicalize_name(each) for each in re.findall(r"[^,\s]+", ",".join(without))}
    project = Project.around(Path.cwd())
    folder = output.resolve() if output else project.work_folder("wheelhouse")
    if folder.is_file():
        raise CannotRunError(f"--output takes a folder, and {folder} is a file")

    wanted = lane_requirements(project, int(cuda) if cuda else None)
    wheels = pack(project, wanted, folder, python, names, with_tool=True)
    sizes = {each.name: each.stat().st_size / 1024 for each in wheels}
    for name, size in sorted(sizes.items(), key=lambda item: item[1]):
        print(f"{size:9,.0f} KiB  {name}")
    print(f"{len(wheels)} wheels of {sum(sizes.values()) / 1024:.1f} MiB are in {folder}")
