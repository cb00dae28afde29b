"""Builds the wheel of a Python package with any back end, and installs what it depends on."""

import hashlib
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from cudnn_matrix.lane.building import arguments_of, defines_of, start
from cudnn_matrix.lane.environment import Environment, tests_require
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.lane.rivals import outrank
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import ProjectError
from cudnn_matrix.system.process import PIP, cores

MESON_BACKEND = "mesonpy"


class PythonBuilder:
    product_kind = "wheel"
    folder_name: str | None = None
    writes_in_sources = True
    # Only the wheel can tell, since many back ends compute them.
    dependencies: Sequence[str] = ()

    def __init__(self, pyproject: Mapping[str, Any]) -> None:
        system = pyproject.get("build-system", {})
        self.build_requires: Sequence[str] = system.get("requires", ["setuptools", "wheel"])
        self._backend: str = system.get("build-backend", "setuptools.build_meta:__legacy__")
        self._backend_path: list[str] | None = system.get("backend-path")

    def build(self, job: BuildJob) -> Path:
        settings = job.project.matrix.build
        requires = [*self.build_requires, *settings.requires]
        environment = job.environments.shared("build", requires, settings.header_requires)
        # Such as setup.py's `setup_requires`.
        if job.environments.isolated and (more := self._asks_for(job, environment)):
            environment = job.environments.shared(
                "build-more", [*requires, *more], settings.header_requires
            )
        build = start(job, environment)
        say("building the wheel")
        shutil.rmtree(dist := job.folder / "dist", ignore_errors=True)
        prefix = "setup-args=-D" if self._backend == MESON_BACKEND else ""
        options = [f"--config-settings={prefix}{k}={v}" for k, v in defines_of(job).items()]
        pip = [*PIP, *([f"--python={environment.python}"] if job.environments.isolated else [])]
        wheel = ["wheel", "--verbose", "--no-deps", "--no-build-isolation", f"--wheel-dir={dist}"]
        parallel = {"CMAKE_BUILD_PARALLEL_LEVEL": str(cores())}
        build.run([*pip, *wheel, *options, *arguments_of(job), job.source], parallel)
        return next(dist.glob("*.whl"))

    def _asks_for(self, job: BuildJob, environment: Environment) -> Sequence[str]:
        build = start(job, environment)
        backend = BuildBackendHookCaller(
            str(job.source),
            self._backend,
            self._backend_path,
            runner=lambda cmd, cwd=None, extra_environ=None: build.run(cmd, extra_environ),
            python_executable=str(environment.python),
        )
        try:
            return backend.get_requires_for_build_wheel()
        except BackendUnavailable as error:
            raise ProjectError(f"no build requirement has the back end {self._backend}") from error

    def install(self, job: BuildJob, product: Path) -> Environment:
        requires = [*_dependencies(product), *tests_require(job.project, job.sdk)]
        # Lanes share it, and one that changed would be pulled from under those that are open.
        name = hashlib.sha256(repr((requires, sys.base_prefix)).encode()).hexdigest()[:8]
        base = job.environments.shared(f"dependencies-{name}", requires)
        installed = job.environments.with_wheel(base, product, job.folder / "env")
        if job.sdk and job.environments.isolated:
            return outrank(job.sdk.cudnn, installed, base)
        return installed


def _dependencies(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        info = next(each for each in zipfile.Path(archive).iterdir() if ".dist-info" in each.name)
        requires = map(Requirement, PathDistribution(info).requires or [])
        return [str(r) for r in requires if not r.marker or r.marker.evaluate({"extra": ""})]
