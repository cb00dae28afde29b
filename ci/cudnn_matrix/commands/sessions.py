"""Makes Nox sessions from a project's matrix.toml."""

import argparse
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import nox

from cudnn_matrix.lane.declared import run_declared
from cudnn_matrix.lane.model import LaneResult, Request
from cudnn_matrix.lane.run import check_sources, run_lane
from cudnn_matrix.project.config import Project, SessionTable
from cudnn_matrix.report import render
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, MatrixError, ProjectError
from cudnn_matrix.system.process import interruptible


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
        # Nox has moved to the project's root, but a folder is named from where the user stands.
        try:
            with chdir(session.invoked_from), interruptible():
                job(_request(session))
        except (MatrixError, OSError, argparse.ArgumentError) as error:
            session.error(str(error))

    run.__doc__ = help_text
    # Lanes share environments and need them outside Nox too, so Nox is asked for none.
    nox.session(name=name, venv_backend="none", default=default)(run)


def _request(session: nox.Session) -> Request:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cudnn", action="append", default=[])
    parser.add_argument("--arch")
    options, rest = parser.parse_known_args(session.posargs)
    if options.cudnn[1:]:
        raise CannotRunError("a session takes one --cudnn")
    # Nox has no public way to tell --no-venv from a session's own choice of none.
    isolated = session._runner.global_config.force_venv_backend != "none"
    return Request(next(iter(options.cudnn), None), options.arch, rest, isolated)
