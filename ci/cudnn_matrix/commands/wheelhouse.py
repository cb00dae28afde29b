"""The task that packs the tools. docs/containers.md is its manual."""

import re
from pathlib import Path

from invoke.context import Context
from invoke.tasks import task

from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import CannotRunError

_OLDEST_MINOR = 11


@task(
    iterable=["without"],
    auto_shortflags=False,
    help={
        "python": "The host's version of Python, such as 3.12. By default, this one's.",
        "without": "Packages that the host has, with commas between; repeatable.",
        "cuda": "Add the tests' GPU requirements, for this major version of CUDA.",
        "output": "The folder for the wheels. By default, build/wheelhouse.",
    },
)
def wheelhouse(
    _: Context,
    without: list[str],
    python: str | None = None,
    cuda: str | None = None,
    output: str | None = None,
) -> None:
    """Pack the tools and what the lanes require, for a host with no network."""
    from packaging.utils import canonicalize_name

    from cudnn_matrix.wheelhouse.pack import lane_requirements, pack

    version = re.fullmatch(r"3\.(\d\d)(\.\d+)?", python or "", re.A)
    if python is not None and not (version and int(version[1]) >= _OLDEST_MINOR):
        raise CannotRunError(f"--python takes a version from 3.{_OLDEST_MINOR} on, not '{python}'")
    if cuda is not None and not re.fullmatch(r"[1-9]\d", cuda, re.A):
        raise CannotRunError(f"--cuda takes a major version such as 13, not '{cuda}'")
    names = {canonicalize_name(each) for each in re.findall(r"[^,\s]+", ",".join(without))}
    project = Project.around(Path.cwd())
    folder = Path(output).resolve() if output else project.work_folder("wheelhouse")
    if folder.is_file():
        raise CannotRunError(f"--output takes a folder, and {folder} is a file")

    wanted = lane_requirements(project, int(cuda) if cuda else None)
    wheels = pack(project, wanted, folder, python, names, with_tool=True)
    sizes = {each.name: each.stat().st_size / 1024 for each in wheels}
    for name, size in sorted(sizes.items(), key=lambda item: item[1]):
        print(f"{size:9,.0f} KiB  {name}")
    print(f"{len(wheels)} wheels of {sum(sizes.values()) / 1024:.1f} MiB are in {folder}")
