"""Turns SPECs into targets on this machine: a cuDNN put in a command's reach, or a built lane."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cudnn_matrix.lane.command import command_variables
from cudnn_matrix.lane.environment import Environments
from cudnn_matrix.lane.model import Lane
from cudnn_matrix.lane.run import built_lane, fetch_what_loads, testing_environment
from cudnn_matrix.lane.variables import runtime_variables
from cudnn_matrix.project.config import Project
from cudnn_matrix.release.results import LaneRecord, Results, read_results
from cudnn_matrix.release.target import Target, record_of
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.gpu import Gpu
from cudnn_matrix.sdk.provider import Provider, Runtime, Sdk
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import Env, prepended


@dataclass
class Harness:
    """The lanes that it builds stay locked until `stack` closes."""

    project: Project
    stack: ExitStack
    timeout: float
    build: bool = False
    isolated: bool = True
    preload: bool = False
    static: bool = False
    # The command, if it may be a build, and so gets the whole toolkit.
    may_build: Sequence[str] = ()
    # Nothing that a lane builds will be run.
    only_build: bool = False
    # Where to keep files until `stack` closes, if not in the temporary folder.
    scratch: Path | None = None
    _has_toolkit: bool = False
    _sdks: dict[str, Sdk] = field(default_factory=dict)
    _runtimes: dict[str, Runtime] = field(default_factory=dict)
    _lanes: dict[str, Lane] = field(default_factory=dict)
    _targets: dict[str, Target] = field(default_factory=dict)
    _loadable: set[str] = field(default_factory=set)

    def settings(self) -> dict[str, Any]:
        """What makes a harness like this one on another machine."""
        names = "timeout", "build", "isolated", "preload", "static", "only_build"
        return {each: getattr(self, each) for each in names} | {"may_build": tuple(self.may_build)}

    @cached_property
    def provider(self) -> Provider:
        """One for the whole task, so that the registries are listed once."""
        return Provider(self.project)

    def runtime(self, spec: str) -> Runtime:
        if spec not in self._runtimes:
            runtime = self.sdk(spec).runtime if self.build else self.provider.runtime(spec)
            self._runtimes[spec] = runtime
        return self._runtimes[spec]

    def target(self, spec: str, name: str, variables: Env, loading: bool = True) -> Target:
        """Each has a new record. Unless `loading`, what a lane links may not be fetched yet."""
        if spec not in self._targets:
            self._targets[spec] = self._first_target(spec)
        first = self._targets[spec]
        if first.lane and loading and not self.only_build and spec not in self._loadable:
            fetch_what_loads(first.lane)
            self._loadable.add(spec)
        record = record_of(name, first.runtime)
        record.static = self.static
        return replace(first, variables={**first.variables, **variables}, record=record)

    def _toolkit_variables(self, spec: str) -> dict[str, str]:
        """Every target gets a toolkit or, if the first cannot have one, none does."""
        if not self.may_build:
            return {}
        try:
            variables = command_variables(
                self.project, self.provider, self.sdk(spec), self.may_build
            )
        except CannotRunError as error:
            if self._has_toolkit:
                raise
            say(f"the command gets cuDNN, but no CUDA to build with: {error}")
            self.may_build = ()
            return {}
        self._has_toolkit = True
        return variables

    def sdk(self, spec: str) -> Sdk:
        if spec not in self._sdks:
            self._sdks[spec] = self.provider.sdk(spec, own_tools=not self.isolated)
        return self._sdks[spec]

    def lane(self, spec: str, log: Path | None = None, product: Path | None = None) -> Lane:
        if (name := self.sdk(spec).name) not in self._lanes:
            self._lanes[name] = self.open_lane(spec, log, product)
        return self._lanes[name]

    def open_lane(self, spec: str, log: Path | None, product: Path | None) -> Lane:
        return self.stack.enter_context(self.building(self.sdk(spec), log, product))

    def building(
        self, sdk: Sdk, log: Path | None, product: Path | None
    ) -> AbstractContextManager[Lane]:
        say(f"{sdk.name}: {'installing' if product else 'building'}")
        environments = Environments(self.project, self.isolated)
        base = testing_environment(environments, sdk)
        return built_lane(environments, sdk, None, base, log=log, product=product)

    def _first_target(self, spec: str) -> Target:
        runtime, lane = self.runtime(spec), self.lane(spec) if self.build else None
        variables = lane.environment.variables if lane else self._toolkit_variables(spec)
        variables = variables or runtime_variables(runtime)
        flags = {"--build": self.build, "--no-venv": not self.isolated, "--preload": self.preload}
        flags["--static-cudnn"] = self.static
        options = ["--cudnn", spec, *(flag for flag, given in flags.items() if given)]
        if self.preload:
            shelf = Path(self.stack.enter_context(TemporaryDirectory(dir=self.scratch)))
            variables = variables | _preloading(runtime.cudnn, shelf, variables)
        record = record_of(spec, runtime)
        return Target(self.project, runtime, variables, record, self.timeout, options, lane)


def _preloading(cudnn: Cudnn, shelf: Path, variables: Env) -> dict[str, str]:
    """Links cuDNN into `shelf` as a wheel, since PyTorch opens the first such on sys.path."""
    link = shelf / "nvidia/cudnn/lib"
    if re.search(r"[\s:]", str(link)):
        raise CannotRunError(f"LD_PRELOAD cannot name a file in '{shelf}': set another TMPDIR")
    link.parent.mkdir(parents=True)
    link.symlink_to(cudnn.lib_dir)
    files = sorted(link.glob(f"libcudnn*.so.{cudnn.version[0]}"))
    search = filter(None, [str(shelf), variables.get("PYTHONPATH", os.getenv("PYTHONPATH"))])
    return prepended("LD_PRELOAD", files) | {"PYTHONPATH": os.pathsep.join(search)}


def stored_baseline(
    path: Path, workloads: Sequence[str], gpu: Gpu | None, results: Results
) -> LaneRecord:
    """The first lane of a stored result that timed all `workloads`, on a card like this one."""
    stored = read_results(path)
    here = gpu.name if gpu else ""
    for lane in sorted(stored.lanes, key=lambda each: each.gpu != here):
        figures = [lane.timings[name].figures for name in workloads if name in lane.timings]
        counts = [len(series.values) for each in figures for series in each.values()]
        if len(figures) == len(workloads) and all(figures) and min(counts, default=0) > 1:
            break
    else:
        raise CannotRunError(f"no lane in {path} has timings of {', '.join(workloads)}")
    if lane.gpu != here:
        raise CannotRunError(
            f"{path} was timed on {lane.gpu or 'no GPU'}, and this machine has {here or 'none'}: "
            "a baseline from another card is not judged"
        )
    driver = f", driver {lane.driver}" if lane.driver else ""
    results.notes.append(
        f"The baseline is stored ({lane.name}, cuDNN {lane.cudnn}{driver}), so a change in the "
        "machine since then counts as a change in speed."
    )
    return lane
