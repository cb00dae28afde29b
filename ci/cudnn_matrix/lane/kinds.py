"""The one place that tells what kind a project is."""

from typing import NamedTuple

from cudnn_matrix.lane.builders.cmake import CMakeBuilder
from cudnn_matrix.lane.builders.wheel import WheelBuilder
from cudnn_matrix.lane.protocols import Builder, Runner
from cudnn_matrix.lane.runners.ctest import CTestRunner
from cudnn_matrix.lane.runners.pytest import PytestRunner
from cudnn_matrix.project.config import Project, read_toml


class Kind(NamedTuple):
    builder: Builder
    runner: Runner


def kind_of(project: Project) -> Kind:
    path = project.root / "pyproject.toml"
    pyproject = read_toml(path) if path.exists() else {}
    if pyproject.get("build-system", {}).get("build-backend") == WheelBuilder.backend:
        return Kind(WheelBuilder(pyproject), PytestRunner())
    return Kind(CMakeBuilder(), CTestRunner())
