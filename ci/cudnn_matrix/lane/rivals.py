"""Makes a lane's cuDNN win over those that a Python package's dependencies bring."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from cudnn_matrix.lane.environment import Environment, site_packages
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.model import dotted

_WHEEL = Path("nvidia/cudnn")


def outrank(cudnn: Cudnn, lane: Environment, base: Environment) -> Environment:
    """`lane` lies over `base`. The result's notes tell of each rival, and whether it gave way."""
    own, shared = (site_packages(each.python.parents[1]) for each in (lane, base))
    ours, notes = f"the lane's {dotted(cudnn.version)}", []
    for library in sorted(shared.glob(f"{_WHEEL}/lib/libcudnn.so.*")):
        major = library.name.split(".")[2]
        wheels = " and ".join(each.stem for each in sorted(shared.glob("nvidia_cudnn_cu*-info")))
        if major != str(cudnn.version[0]):
            notes.append(
                f"{ours} cannot take the place of {wheels}: what needs that was built for cuDNN "
                f"{major}. Pin releases of the dependencies that were built for {cudnn.version[0]}"
            )
        else:
            _replace_wheel(cudnn, shared, own)
            notes.append(f"{ours} takes the place of {wheels}")
    for copy in sorted(shared.rglob("libcudnn[.-]*")):
        name = copy.relative_to(shared)
        if ".so" in copy.suffixes and not name.is_relative_to(_WHEEL):
            notes.append(
                f"{name.parts[0].removesuffix('.libs')} opens a cuDNN of its own, {name}, "
                f"so {ours} cannot take its place"
            )
    folders = (each for each in shared.glob("nvidia/*/lib") if each.parent.name != _WHEEL.name)
    return replace(lane, notes=tuple(notes), cuda_dirs=tuple(sorted(folders)))


def _replace_wheel(cudnn: Cudnn, shared: Path, own: Path) -> None:
    """Frameworks look for NVIDIA's wheel beside their own files, by RPATH. So the lane gets all
    the files as hard links, which cost nothing, and in which that folder is another."""
    for each in shared.iterdir():
        if each.is_dir() and not (own / each.name).exists():
            shutil.copytree(each, own / each.name, symlinks=True, copy_function=os.link)
    for name, folder in (("lib", cudnn.lib_dir), ("include", cudnn.include_dir)):
        shutil.rmtree(own / _WHEEL / name, ignore_errors=True)
        (own / _WHEEL / name).mkdir(parents=True)
        for file in folder.glob("*cudnn*"):
            (own / _WHEEL / name / file.name).symlink_to(file)
