"""The jobs behind the sessions: a lane from end to end, and the project's own commands."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.hygiene.run import check_built, check_hygiene, require_clean
from cudnn_matrix.lane.environment import Environment, Environments
from cudnn_matrix.lane.lane import Lane, built_lane, testing_environment
from cudnn_matrix.lane.testing import LaneResult, run_tests
from cudnn_matrix.lane.wheel import Packaging
from cudnn_matrix.project.config import CPU, Project, SessionTable
from cudnn_matrix.sdk.gpu import find_gpu
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Sdk
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import ProjectError
from cudnn_matrix.system.files import source_files
from cudnn_matrix.system.watch import supervise


@dataclass(frozen=True)
class Request:
    """What the user gave a session."""

    spec: str | None
    arch: str | None
    arguments: Sequence[str]
    isolated: bool


def run_hygiene(project: Project) -> None:
    result = check_hygiene(project, project.work_folder("hygiene.stamp"))
    print(result)
    require_clean(result)


def run_lane(project: Project, spec: str, request: Request) -> LaneResult:
    """The main job. Hygiene needs no build, so it comes first and fails within seconds."""
    environments = Environments(project, request.isolated)
    sdk = _sdk(project, spec, request, python=None)
    run_hygiene(project)
    with built_lane(
        environments, sdk, request.arch, testing_environment(environments, sdk)
    ) as lane:
        if (built := check_built(project, lane.product)).findings:
            print(built)
            require_clean(built)
        return _test(project, lane, request.arguments)


def run_declared(
    project: Project, name: str, session: SessionTable, request: Request
) -> LaneResult | None:
    """A session of matrix.toml: its environment, its build if any, its commands, the tests."""
    environments = Environments(project, request.isolated)
    requires = [each.replace("{root}", str(project.root)) for each in session.requires]
    if session.build is not None:
        requires += Packaging.of(project).dependencies
    if session.test:
        requires += project.matrix.test.requires
    base = environments.shared(f"session-{name}", requires)
    if session.build is None:
        _run_commands(project, session, request, base, project.work_folder())
        return None
    usual = session.gpu_build if session.gpu_build and find_gpu() else session.build
    sdk = _sdk(project, usual if request.spec is None else request.spec, request, base.python)
    with built_lane(environments, sdk, request.arch, base) as lane:
        _run_commands(project, session, request, lane.environment, lane.build_folder)
        return _test(project, lane, request.arguments) if session.test else None


def _sdk(project: Project, spec: str, request: Request, python: Path | None) -> Sdk | None:
    if spec == CPU:
        return None
    sdk = Provider(project).sdk(spec, python=python, own_tools=not request.isolated)
    say(f"cuDNN {dotted(sdk.cudnn.version)} in {sdk.cudnn.root}, with {sdk.toolchain.nvcc}")
    return sdk


def _test(project: Project, lane: Lane, arguments: Sequence[str]) -> LaneResult:
    say("running the tests")
    return run_tests(project, lane, arguments, None, project.matrix.test.timeout)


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
