"""Runs the sessions that a project declares in the [sessions] tables of its matrix.toml."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from cudnn_matrix.lane.environment import Environment, Environments
from cudnn_matrix.lane.kinds import kind_of
from cudnn_matrix.lane.model import LaneResult, Request
from cudnn_matrix.lane.run import built_lane, fetch_sdk, run_tests
from cudnn_matrix.project.config import Project, SessionTable
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import ProjectError
from cudnn_matrix.system.files import source_files
from cudnn_matrix.system.watch import supervise


def run_declared(
    project: Project, name: str, session: SessionTable, request: Request
) -> LaneResult | None:
    """A session of matrix.toml: its environment, its build if any, its commands, the tests."""
    environments = Environments(project, request.isolated)
    requires = [each.replace("{root}", str(project.root)) for each in session.requires]
    if session.build is not None:
        requires += kind_of(project).builder.dependencies
    if session.test:
        requires += project.matrix.test.requires
    base = environments.shared(f"session-{name}", requires)
    if session.build is None:
        _run_commands(project, session, request, base, project.work_folder())
        return None
    spec = request.spec_or(session.build, session.gpu_build)
    sdk = fetch_sdk(project, spec, request.isolated, base.python)
    with built_lane(environments, sdk, request.arch, base) as lane:
        _run_commands(project, session, request, lane.environment, lane.build_folder)
        if not session.test:
            return None
        return run_tests(lane, request.arguments, project.matrix.test.timeout)


def _run_commands(
    project: Project, session: SessionTable, request: Request, where: Environment, build: Path
) -> None:
    """Runs them all, so that one run shows every failure."""

    def expand(word: str) -> Iterator[str]:
        if word == "{args}":
            yield from request.arguments
        elif files := re.fullmatch(r"\{files:(.+):(.+)\}", word):
            for folder in files[1].split(","):
                paths = source_files(project.root / folder)
                yield from (str(p) for p in paths if p.suffix[1:] in files[2].split(","))
        else:
            yield word.replace("{root}", str(project.root)).replace("{build}", str(build))

    failed = []
    for words in session.run:
        say(shlex.join(words))
        program, *arguments = (each for word in words for each in expand(word))
        command = [str(where.python) if program == "python" else program, *arguments]
        if supervise(command, where.variables, project.root, None).status:
            failed.append(f"`{shlex.join(words)}`")
    if failed:
        raise ProjectError(f"{' and '.join(failed)} failed")
