"""Builds with Make, or with the commands of matrix.toml, in the lane's copy of the project."""

from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.building import arguments_of, defines_of, expand, start
from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.system.console import say
from cudnn_matrix.system.process import cores


class CommandsBuilder:
    product_kind = "build"
    folder_name: str | None = None
    writes_in_sources = True
    build_requires: Sequence[str] = ()
    dependencies: Sequence[str] = ()

    def build(self, job: BuildJob) -> Path:
        build = start(job, job.base)
        say("compiling")
        for command in self._commands(job):
            build.run(command)
        return job.tree

    def install(self, job: BuildJob, product: Path) -> Environment:
        return job.base

    def _commands(self, job: BuildJob) -> list[list[str]]:
        return [[expand(job, w) for w in each] for each in job.project.matrix.build.commands]


class MakeBuilder(CommandsBuilder):
    def _commands(self, job: BuildJob) -> list[list[str]]:
        variables = [f"{name}={value}" for name, value in defines_of(job).items()]
        return [["make", f"--jobs={cores()}", *variables, *arguments_of(job)]]
