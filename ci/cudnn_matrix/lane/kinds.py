"""The one place that tells, from its settings, how a project is built and tested."""

from typing import NamedTuple

from cudnn_matrix.lane.builders.cmake import CMakeBuilder
from cudnn_matrix.lane.builders.commands import CommandsBuilder, MakeBuilder
from cudnn_matrix.lane.builders.meson import MesonBuilder
from cudnn_matrix.lane.builders.python import PythonBuilder
from cudnn_matrix.lane.builders.wheel import WheelBuilder
from cudnn_matrix.lane.protocols import Builder, Runner
from cudnn_matrix.lane.runners.commands import CommandsRunner
from cudnn_matrix.lane.runners.ctest import CTestRunner
from cudnn_matrix.lane.runners.meson import MesonRunner
from cudnn_matrix.lane.runners.pytest import PytestRunner
from cudnn_matrix.project.config import Project, read_toml


class Kind(NamedTuple):
    builder: Builder
    runner: Runner


def kind_of(project: Project) -> Kind:
    kind = _usual_kind(project)
    return Kind(kind.builder, CommandsRunner()) if project.matrix.test.commands else kind


def _usual_kind(project: Project) -> Kind:
    settings = project.matrix.build
    if settings.commands:
        return Kind(CommandsBuilder(), CommandsRunner())
    if settings.system == "make":
        return Kind(MakeBuilder(), CommandsRunner())
    if settings.system == "meson":
        return Kind(MesonBuilder(), MesonRunner())
    path = project.root / settings.source / "pyproject.toml"
    pyproject = read_toml(path) if path.exists() and settings.system != "cmake" else {}
    if pyproject.get("build-system", {}).get("build-backend") == WheelBuilder.backend:
        return Kind(WheelBuilder(pyproject), PytestRunner())
    if settings.system == "python":
        return Kind(PythonBuilder(pyproject), PytestRunner())
    return Kind(CMakeBuilder(), CTestRunner())
