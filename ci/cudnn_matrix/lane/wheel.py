"""Compiles the project and packs its wheel, in one pass of its own build back end."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from cudnn_matrix.lane.cmake import Build
from cudnn_matrix.project.config import Project, read_toml
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError

_BACKEND = "scikit_build_core.build"


@dataclass(frozen=True)
class Packaging:
    """What the project's pyproject.toml requires. Only scikit-build-core makes a lane's wheel."""

    has_wheel: bool = False
    build_requires: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, project: Project) -> "Packaging":
        path = project.root / "pyproject.toml"
        data = read_toml(path) if path.exists() else {}
        system = data.get("build-system", {})
        if system.get("build-backend") != _BACKEND:
            return cls()
        dependencies = data.get("project", {}).get("dependencies", [])
        return cls(True, system.get("requires", []), dependencies)


def build_wheel(build: Build, python: Path, dist: Path) -> Path:
    """Returns the wheel, which is then all that `dist` holds."""
    say("compiling, and packing the wheel")
    shutil.rmtree(dist, ignore_errors=True)
    dist.mkdir()
    backend = BuildBackendHookCaller(
        str(build.root),
        _BACKEND,
        runner=lambda cmd, cwd=None, extra_environ=None: build.run(cmd, extra_environ),
        python_executable=str(python),
    )
    config = {f"cmake.define.{name}": value for name, value in build.defines.items()}
    try:
        return dist / backend.build_wheel(str(dist), {"build-dir": str(build.folder), **config})
    except BackendUnavailable as error:
        raise CannotRunError(f"{python} lacks scikit-build-core") from error
