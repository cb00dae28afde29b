"""Turns SPECs into targets: a cuDNN put in a command's reach, or a built lane."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from cudnn_matrix.lane.command import command_variables
from cudnn_matrix.lane.environment import Environments
from cudnn_matrix.lane.executors.local import LocalExecutor
from cudnn_matrix.lane.model import Lane
from cudnn_matrix.lane.protocols import Executor
from cudnn_matrix.lane.run import built_lane, fetch_what_loads, testing_environment
from cudnn_matrix.lane.variables import runtime_variables
from cudnn_matrix.project.config import Project
from cudnn_matrix.release.results import LaneRecord, Results, read_results
from cudnn_matrix.release.target import Target, record_of
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.gpu import find_gpu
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
    executor: Executor = field(default_factory=LocalExecutor)
    # The command, if it may be a build, and so gets the whole toolkit.
    may_build: Sequence[str] = ()
    # Nothing that a lane builds will be run.
    only_build: bool = False
    _has_toolkit: bool = False
    _lanes: dict[str, Lane] = field(default_factory=dict)

    @cached_property
    def provider(self) -> Provider:
        """One for the whole task, so that the registries are listed once."""
        return Provider(self.project)

    def targets(self, specs: Sequence[str]) -> list[Target]:
        for spec in specs:
            self.provider.identify(spec)
        counts = [specs[: index + 1].count(spec) for index, spec in enumerate(specs)]
        return [
            self.target(spec, spec if count == 1 else f"{spec} ({count})")
            for spec, count in zip(specs, counts, strict=True)
        ]

    def target(self, spec: str, name: str) -> Target:
        if self.build:
            sdk = self.sdk(spec)
            _require_support(sdk.runtime)
            lane = self.lane(sdk)
            if not self.only_build:
                fetch_what_loads(lane)
            return self.of_lane(spec, lane, sdk, record_of(name, sdk.runtime))
        runtime = self.provider.runtime(spec)
        _require_support(runtime)
        variables = self._toolkit_variables(spec) or runtime_variables(runtime)
        return self._target(spec, runtime, variables, record_of(name, runtime), None)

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
        return self.provider.sdk(spec, own_tools=not self.isolated)

    def lane(self, sdk: Sdk, log: Path | None = None, product: Path | None = None) -> Lane:
        if sdk.name not in self._lanes:
            say(f"{sdk.name}: {'installing' if product else 'building'}")
            environments = Environments(self.project, self.isolated)
            base = testing_environment(environments, sdk)
            building = built_lane(environments, sdk, None, base, log=log, product=product)
            self._lanes[sdk.name] = self.stack.enter_context(building)
        return self._lanes[sdk.name]

    def of_lane(self, spec: str, lane: Lane, sdk: Sdk, record: LaneRecord) -> Target:
        where = lane.environment
        return self._target(spec, sdk.runtime, where.variables, record, where.python)

    def _target(
        self,
        spec: str,
        runtime: Runtime,
        variables: dict[str, str],
        record: LaneRecord,
        python: Path | None,
    ) -> Target:
        flags = {"--build": python, "--no-venv": not self.isolated, "--preload": self.preload}
        flags["--static-cudnn"] = record.static = self.static
        options = ["--cudnn", spec, *(flag for flag, given in flags.items() if given)]
        if self.preload:
            shelf = Path(self.stack.enter_context(TemporaryDirectory()))
            variables = variables | _preloading(runtime.cudnn, shelf, variables)
        return Target(self.project, runtime, dict(variables), record, self.timeout, options, python)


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


def _require_support(runtime: Runtime) -> None:
    if runtime.gpu and runtime.gpu_refusal:
        raise CannotRunError(f"unsupported here, on {runtime.gpu.name}: {runtime.gpu_refusal}")


def stored_baseline(path: Path, workloads: Sequence[str], results: Results) -> LaneRecord:
    """The first lane of a stored result that timed all `workloads`, on a card like this one."""
    stored = read_results(path)
    for lane in stored.lanes:
        figures = [lane.timings[name].figures for name in workloads if name in lane.timings]
        counts = [len(series.values) for each in figures for series in each.values()]
        if len(figures) == len(workloads) and all(figures) and min(counts, default=0) > 1:
            break
    else:
        raise CannotRunError(f"no lane in {path} has timings of {', '.join(workloads)}")
    here = gpu.name if (gpu := find_gpu()) else ""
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
