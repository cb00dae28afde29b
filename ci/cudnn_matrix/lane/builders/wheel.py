"""Compiles the project and packs its wheel, in one pass of scikit-build-core."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from cudnn_matrix.lane.cmake_setup import prepare
from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.label import labelled
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError


class WheelBuilder:
    backend = "scikit_build_core.build"
    product_kind = "wheel"
    folder_name: str | None = "cmake"
    writes_in_sources = False

    def __init__(self, pyproject: Mapping[str, Any]) -> None:
        self.build_requires: Sequence[str] = pyproject["build-system"].get("requires", [])
        self.dependencies: Sequence[str] = pyproject.get("project", {}).get("dependencies", [])

    def build(self, job: BuildJob) -> Path:
        # One for all lanes gives the sources of a build requirement one path, and one cache key.
        settings = job.project.matrix.build
        requires = [*self.build_requires, *settings.requires]
        environment = job.environments.shared("build", requires, settings.header_requires)
        build, defines = prepare(job, environment)
        say("compiling, and packing the wheel")
        shutil.rmtree(dist := job.folder / "dist", ignore_errors=True)
        dist.mkdir()
        backend = BuildBackendHookCaller(
            str(job.source),
            self.backend,
            runner=lambda cmd, cwd=None, extra_environ=None: build.run(cmd, extra_environ),
            python_executable=str(environment.python),
        )
        config = {f"cmake.define.{name}": value for name, value in defines.items()}
        try:
            name = backend.build_wheel(str(dist), {"build-dir": str(job.build_folder), **config})
        except BackendUnavailable as error:
            raise CannotRunError(f"{environment.python} lacks scikit-build-core") from error
        return labelled(dist / name, job.sdk)

    def install(self, job: BuildJob, product: Path) -> Environment:
        return job.environments.with_wheel(job.base, product, job.folder / "env")
