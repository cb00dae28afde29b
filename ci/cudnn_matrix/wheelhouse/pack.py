"""Fills a folder with the wheels that the tool and a project's lanes need."""

import hashlib
import platform
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import did_you_mean
from cudnn_matrix.system.files import write_together
from cudnn_matrix.wheelhouse import own_wheel
from cudnn_matrix.wheelhouse.download import Download, Wanted, download

SUMS = "SHA256SUMS"


def lane_requirements(project: Project, gpu_cuda: int | None) -> Wanted:
    """What a lane installs; with `gpu_cuda`, on a GPU and with that CUDA's toolchain."""
    if not (project.root / CONFIG).exists():
        return Wanted([])
    builder, test = kind_of(project).builder, project.matrix.test
    requires = [*builder.build_requires, *builder.dependencies, *test.requires]
    requires += project.matrix.build.requires
    if gpu_cuda:
        requires += [each.replace("{cuda}", str(gpu_cuda)) for each in test.gpu_requires]
    return Wanted(requires, project.matrix.build.header_requires)


def pack(
    project: Project,
    wanted: Wanted,
    folder: Path,
    python: str | None = None,
    without: Collection[str] = (),
    with_tool: bool = False,
) -> list[Path]:
    """Replaces the wheels that an earlier run left in `folder`, once all the new ones are here."""
    python = python or platform.python_version()
    with_tool = with_tool and own_wheel.NAME not in without
    if with_tool:
        wanted = Wanted([*(own_wheel.installed().requires or []), *wanted.requires], wanted.bare)
    folder.mkdir(parents=True, exist_ok=True)
    say(f"downloading wheels for Python {python}")
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        got = download(wanted, _pins(project), python, without, Path(draft))
        _point_out_slips(set(without), got)
        own = [own_wheel.write_own_wheel(Path(draft))] if with_tool else []
        _remove_earlier(folder)
        wheels = sorted(each.replace(folder / each.name) for each in [*got.wheels, *own])
    sums = (f"{hashlib.sha256(each.read_bytes()).hexdigest()}  {each.name}\n" for each in wheels)
    write_together({folder / SUMS: "".join(sums).encode()})
    return wheels


def _pins(project: Project) -> list[str]:
    """The requirements in the constraints file, less pip's options and hashes."""
    if not project.matrix.constraints:
        return []
    text = (project.root / project.matrix.constraints).read_text(encoding="utf-8-sig")
    lines = (re.split(r"(?:^|\s)[#\\-]", line)[0].strip() for line in text.splitlines())
    return list(filter(None, lines))


def _point_out_slips(without: set[str], got: Download) -> None:
    """A name that nothing asked for is harmless, unless it is a slip for one that was packed."""
    packed = [each.name.split("-")[0].replace("_", "-").lower() for each in got.wheels]
    for name in sorted(without - got.left_out - {own_wheel.NAME}):
        say(f"nothing asked for {name}.{did_you_mean(name, packed)}")


def _remove_earlier(folder: Path) -> None:
    if (folder / SUMS).is_file():
        listed = (folder / SUMS).read_text(errors="replace").split()
        for wheel in folder.glob("*.whl"):
            if wheel.name in listed:
                wheel.unlink()
