"""`init`: the files with which another project takes up the tool."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from cudnn_matrix.adopt.guess import guess
from cudnn_matrix.analysis.findings import errors
from cudnn_matrix.hygiene.baseline import BASELINE, baseline_text
from cudnn_matrix.hygiene.run import check_hygiene
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.lane.runners.commands import CommandsRunner
from cudnn_matrix.lane.runners.pytest import PytestRunner
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.sdk.lock import LOCK, SHIPPED, lock_text, read_pins
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import write_together

_DATA = Path(__file__).parents[1] / "data"
_NOXFILE = Path("noxfile.py")
_BY_HAND = """format = 1
lanes.cudnn9 = { cudnn = "9.0.0.312", cuda = 12 }
build.commands = [["./build.sh"]]
test = { commands = [], requires = [], evidence = "built" }"""


def adopt(root: Path) -> Iterator[str]:
    """Writes those of the files that are missing, and tells of each. It needs no network."""
    if os.path.lexists(root / CONFIG):
        yield f"Kept {CONFIG}, which exists."
    else:
        yield from _write_settings(root)

    project = Project.at(root)
    needed = Provider(project).lane_entries()
    pins = {entry: each for entry, each in read_pins(SHIPPED).items() if entry in needed}
    yield _create(root, LOCK, lock_text(pins))
    if unpinned := sorted(needed - set(Provider(project).pins)):
        yield f"  Run `cudnn-matrix sdk.lock` to pin {', '.join(unpinned)}."

    if os.path.lexists(root / BASELINE):
        yield f"Kept {BASELINE}, which exists."
    elif known := errors(findings := check_hygiene(project).findings):
        yield _create(root, BASELINE, baseline_text(findings))
        yield f"  It holds today's findings of hygiene ({known}), so that only new ones fail."

    sessions = (_DATA / "noxfile.py.txt").read_bytes()
    yield _create(root, _NOXFILE, sessions)
    if b"cudnn_matrix" not in (root / _NOXFILE).read_bytes():
        yield "  `cudnn-matrix release-test --cudnn LANE` runs a lane without it."
        yield "  To get the lanes as sessions, add to it:\n" + sessions.decode().partition("\n")[2]

    runner = kind_of(project).runner
    test = project.matrix.test
    idle = isinstance(runner, CommandsRunner) and not test.commands
    idle |= isinstance(runner, PytestRunner) and not (root / test.paths[0]).exists()
    job = "only build" if idle else f"run {runner.name}"
    yield f"Each lane will {job}. `nox --list` shows them. Have git ignore build/."


def _write_settings(root: Path) -> Iterator[str]:
    from jinja2 import Template

    if not (found := guess(root)):
        raise CannotRunError(
            f"{root} has no CMakeLists.txt, meson.build, Makefile, setup.py or pyproject.toml. "
            f"Run init in a project's root, or first write in {CONFIG} how it is built:\n"
            + _BY_HAND
        )
    template = Template((_DATA / "matrix.toml.jinja").read_text(), trim_blocks=True)
    yield _create(root, CONFIG, f"{template.render(guess=found, toml=_toml)}\n".encode())
    for key, value, reason in (*found.build, *found.defines, *found.test, *found.hygiene):
        if reason:
            yield f"  Guessed {key} = {_toml(value)}: {reason}."


def _toml(value: object) -> str:
    """JSON writes strings, booleans and lists as TOML does."""
    return json.dumps(value, ensure_ascii=False)


def _create(root: Path, name: Path, content: bytes) -> str:
    if os.path.lexists(root / name):
        return f"Kept {name}, which exists."
    write_together({root / name: content})
    return f"Wrote {name}."
