"""Builds a Meson project, which is then tested where it was built."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.building import arguments_of, defines_of, start
from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.system.console import say


class MesonBuilder:
    product_kind = "build"
    folder_name: str | None = "meson"
    # It unpacks subprojects there.
    writes_in_sources = True
    build_requires: Sequence[str] = ()
    dependencies: Sequence[str] = ("meson",)

    def build(self, job: BuildJob) -> Path:
        build = start(job, job.base)
        say("compiling")
        # Meson remembers where it found a library. The compiler cache makes up for forgetting.
        shutil.rmtree(job.build_folder, ignore_errors=True)
        options = [f"-D{name}={value}" for name, value in defines_of(job).items()]
        # Or Meson would put a cache of its own before the wrappers.
        compilers = {
            name: os.environ.get(name, own) for name, own in (("CC", "cc"), ("CXX", "c++"))
        }
        build.run(["meson", "setup", job.build_folder, *options, *arguments_of(job)], compilers)
        build.run(["meson", "compile", "-C", job.build_folder])
        return job.build_folder

    def install(self, job: BuildJob, product: Path) -> Environment:
        return job.base
