"""Builds a CMake project, which is then tested where it was built."""

from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.building import arguments_of
from cudnn_matrix.lane.cmake_setup import prepare
from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.system.console import say


class CMakeBuilder:
    product_kind = "build"
    folder_name: str | None = "cmake"
    writes_in_sources = False
    build_requires: Sequence[str] = ()
    dependencies: Sequence[str] = ()

    def build(self, job: BuildJob) -> Path:
        # CTest's tests keep the interpreter that CMake found, so that must be the tests' own.
        build, defines = prepare(job, job.base)
        say("compiling")
        defines = {"CMAKE_BUILD_TYPE": "Release", **defines}
        options = [*(f"-D{name}={value}" for name, value in defines.items()), *arguments_of(job)]
        folder = job.build_folder
        build.run(["cmake", "--no-warn-unused-cli", "-S", job.source, "-B", folder, *options])
        build.run(["cmake", "--build", folder])
        return folder

    def install(self, job: BuildJob, product: Path) -> Environment:
        return job.base
