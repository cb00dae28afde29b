"""Makes Nox sessions of a project's lanes, and builds a lane for a session of its own."""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path

import nox

from cudnn_matrix.lane.declared import run_declared
from cudnn_matrix.lane.environment import Environments, calling_environment, virtual_environment
from cudnn_matrix.lane.model import Lane, LaneResult, Request
from cudnn_matrix.lane.run import built_lane, check_sources, fetch_sdk, run_lane, run_tests
from cudnn_matrix.project.config import Project, SessionTable
from cudnn_matrix.report import render
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, MatrixError, ProjectError
from cudnn_matrix.system.process import interruptible


@dataclass(frozen=True)
class SessionBuild:
    """The project, built and installed over a session's environment."""

    session: nox.Session
    lane: Lane
    # What followed `--`, less --cudnn and --arch.
    arguments: list[str]

    def run(self, program: str, *arguments: str | Path) -> None:
        """As `session.run`, with the lane's cuDNN in reach, and `python` the lane's own."""
        where = self.lane.environment
        found = shutil.which(program, path=where.variables["PATH"]) or program
        path = where.python if program == "python" else found
        self.session.run(path, *arguments, env=where.variables, external=True)

    def test(self) -> None:
        """Runs and judges the tests, as a lane does."""
        with _reporting(self.session):
            _conclude(run_tests(self.lane, self.arguments, self.lane.project.matrix.test.timeout))


class Sessions:
    def __init__(self, root: Path) -> None:
        try:
            self._project = Project.at(root)
        except MatrixError as error:
            say(str(error))
            sys.exit(error.status)

    def add_lanes(self) -> None:
        for name, lane in self._project.matrix.lanes.items():
            help_text = f"Build and test on cuDNN {lane.cudnn}."
            _add(f"build-{name}", help_text, partial(self._lane, name))

    def add_build(self) -> None:
        usage = "nox -s build -- --cudnn SPEC [--arch all] [PYTEST ARGUMENT...]"
        _add("build", f"Build and test on any cuDNN: {usage}", partial(self._lane, None))

    def add_hygiene(self) -> None:
        _add("hygiene", "Check the headers.", lambda _: check_sources(self._project))

    def add_declared(self) -> None:
        for name, table in self._project.matrix.sessions.items():
            _add(name, table.help, partial(self._declared, name, table), default=table.default)

    @contextmanager
    def build(
        self, session: nox.Session, spec: str, on_gpu: str | None = None
    ) -> Iterator[SessionBuild]:
        """Builds against `spec`, or `on_gpu` where there is a GPU, unless the user gave --cudnn."""
        isolated = session.venv_backend != "none"
        base = virtual_environment(Path(session.bin).parent) if isolated else calling_environment()
        with ExitStack() as stack:
            with _reporting(session):
                request = _request(session, isolated)
                sdk = fetch_sdk(self._project, request.spec_or(spec, on_gpu), isolated, base.python)
                environments = Environments(self._project, isolated)
                lane = stack.enter_context(built_lane(environments, sdk, request.arch, base))
            yield SessionBuild(session, lane, list(request.arguments))

    def _lane(self, name: str | None, request: Request) -> None:
        if name and request.spec is not None:
            raise CannotRunError(f"build-{name} has its own cuDNN: give --cudnn to `nox -s build`")
        if not (spec := name or request.spec):
            raise CannotRunError("name a cuDNN, as in `nox -s build -- --cudnn 9.10.2`")
        _conclude(run_lane(self._project, spec, request))

    def _declared(self, name: str, table: SessionTable, request: Request) -> None:
        if result := run_declared(self._project, name, table, request):
            _conclude(result)


def _conclude(result: LaneResult) -> None:
    print(render.summary(result), flush=True)
    if result.faults:
        raise ProjectError("; ".join(result.faults))


def _add(name: str, help_text: str, job: Callable[[Request], None], default: bool = False) -> None:
    def run(session: nox.Session) -> None:
        with _reporting(session):
            job(_request(session, isolated=not _no_venv()))

    run.__doc__ = help_text
    # Lanes share environments and need them outside Nox too, so Nox is asked for none.
    nox.session(name=name, venv_backend="none", default=default)(run)


@contextmanager
def _reporting(session: nox.Session) -> Iterator[None]:
    """Makes our errors the session's."""
    try:
        # Nox has moved to the project's root, but a folder is named from where the user stands.
        with chdir(session.invoked_from), interruptible():
            yield
    except (MatrixError, OSError, argparse.ArgumentError) as error:
        session.error(str(error))


def _request(session: nox.Session, isolated: bool) -> Request:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cudnn", action="append", default=[])
    parser.add_argument("--arch")
    options, rest = parser.parse_known_args(session.posargs)
    if options.cudnn[1:]:
        raise CannotRunError("a session takes one --cudnn")
    return Request(next(iter(options.cudnn), None), options.arch, rest, isolated)


def _no_venv() -> bool:
    """A session that asks for no environment is not told, so this reads Nox's own flags."""
    words = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    forced = nox.options.force_venv_backend
    for flag, value in pairwise(part for word in words for part in word.split("=", 1)):
        forced = value if flag in ("-fb", "--force-venv-backend") else forced
    return "--no-venv" in words or forced == "none"
