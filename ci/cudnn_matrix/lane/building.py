"""Runs a build's commands within the lane, and keeps their log and their trace."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.lane.trace import TRACE_VARIABLE, wrappers
from cudnn_matrix.lane.variables import build_variables, redirection
from cudnn_matrix.sdk.provider import machine_ccache
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.process import Command, Env, cores
from cudnn_matrix.system.watch import supervise


class CommandFailedError(Exception):
    """The log says why."""


@dataclass(frozen=True)
class Build:
    job: BuildJob
    variables: dict[str, str]

    def run(self, command: Command, extra: Env | None = None) -> None:
        job = self.job
        job.log.touch()
        with job.log.open("rb") as log:
            log.seek(0, os.SEEK_END)

            def echo(_: int = 0) -> None:
                if job.watched:
                    sys.stdout.buffer.write(log.read())
                    sys.stdout.flush()

            variables = {**self.variables, **(extra or {})}
            ending = supervise(command, variables, job.source, job.log, poll=echo)
            echo()
        if ending.status:
            raise CommandFailedError


def ccache_of(job: BuildJob) -> Path | None:
    return job.sdk.ccache if job.sdk else machine_ccache()


def start(job: BuildJob, environment: Environment, *, by_ninja: bool = False) -> Build:
    """Unless the build goes `by_ninja`, which keeps its own trace, the compilers are wrapped."""
    settings = job.project.matrix.build
    variables = environment.variables | {
        "CCACHE_BASEDIR": str(job.project.root),
        "CCACHE_DIR": os.environ.get("CCACHE_DIR", str(Store().compiler_cache)),
    }
    if job.sdk and job.toolkit:
        variables |= build_variables(job.sdk, job.toolkit, variables["PATH"])
        variables |= redirection(settings.redirect, variables["PATH"])
    if not by_ninja:
        cache = None if "CCACHE_DISABLE" in os.environ else ccache_of(job)
        variables |= {
            "PATH": os.pathsep.join([str(wrappers()), variables["PATH"]]),
            "CUDNN_MATRIX_CCACHE": str(cache or ""),
            TRACE_VARIABLE: str(job.records),
            "SUNPRO_DEPENDENCIES": str(job.records / "unwrapped.d"),
            # Under that variable a build's own ccache would compile nothing, and exit with 0.
            "CCACHE_DISABLE": "1",
        }
    return Build(job, variables | {k: expand(job, v) for k, v in settings.variables.items()})


def expand(job: BuildJob, text: str) -> str:
    """Fills in the words in braces that a setting of [build] may hold."""
    words = {"root": job.tree, "build": job.build_folder, "cores": cores()}
    if job.architectures:
        words["arch"] = job.architectures[0].partition("-")[0]
    if job.toolkit:
        words |= {"cuda": job.toolkit.cuda_home, "cudnn": job.toolkit.root}
    for name, value in words.items():
        text = text.replace(f"{{{name}}}", str(value))
    return text


def arguments_of(job: BuildJob) -> list[str]:
    return [expand(job, each) for each in job.project.matrix.build.arguments]


def defines_of(job: BuildJob) -> dict[str, str]:
    settings = job.project.matrix.build
    defines = settings.defines | (settings.cuda_defines if job.sdk else settings.cpu_defines)
    return {name: expand(job, value) for name, value in defines.items()}
