"""`init`: the files with which another CMake project takes up the tool."""

import os
from collections.abc import Iterator
from pathlib import Path

from cudnn_matrix.lane.conan import recipe_in
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.sdk.lock import LOCK, lock_text, read_pins
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import write_together

_DATA = Path(__file__).parents[1] / "data"
_NOXFILE = Path("noxfile.py")


def adopt(root: Path) -> Iterator[str]:
    """Writes those of the files that are missing, and tells of each. It needs no network."""
    from jinja2 import Template

    if not (root / "CMakeLists.txt").is_file():
        raise CannotRunError(f"{root} has no CMakeLists.txt: run init in a CMake project's root")
    runner = kind_of(Project.at(root)).runner
    template = Template((_DATA / "matrix.toml.jinja").read_text(), trim_blocks=True)
    settings = template.render(test=runner.initial_settings, has_recipe=recipe_in(root) is not None)
    yield _create(root, CONFIG, f"{settings}\n".encode())

    project = Project.at(root)
    needed = Provider(project).lane_entries()
    pins = {entry: each for entry, each in read_pins(_DATA / LOCK.name).items() if entry in needed}
    yield _create(root, LOCK, lock_text(pins))
    if unpinned := sorted(needed - set(Provider(project).pins)):
        yield f"  Run `cudnn-matrix sdk.lock` to pin {', '.join(unpinned)}."

    sessions = (_DATA / "noxfile.py.txt").read_bytes()
    yield _create(root, _NOXFILE, sessions)
    if b"cudnn_matrix" not in (root / _NOXFILE).read_bytes():
        yield "  To get the lanes as sessions, add to it:\n" + sessions.decode().partition("\n")[2]

    yield f"Each lane will run {runner.name}. `nox --list` shows them. Have git ignore build/."


def _create(root: Path, name: Path, content: bytes) -> str:
    if os.path.lexists(root / name):
        return f"Kept {name}, which exists."
    write_together({root / name: content})
    return f"Wrote {name}."
