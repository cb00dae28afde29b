"""Compiles the project and packs its wheel, in one pass of its own build back end."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from cudnn_matrix.build import conan
from cudnn_matrix.build.environment import Environments
from cudnn_matrix.config import Project, read_toml
from cudnn_matrix.console import say
from cudnn_matrix.errors import CannotRunError, ProjectError
from cudnn_matrix.process import attempt, logged, prepended, tools_folder
from cudnn_matrix.sdk.provider import Sdk, machine_ccache
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.stamp import Stamp

_BACKEND = "scikit_build_core.build"
# CMake reads these only when it first configures a folder.
_CACHED_VARIABLES = ("CC", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "LDFLAGS")


@dataclass(frozen=True)
class Packaging:
    """What the project's pyproject.toml requires."""

    build_requires: list[str]
    dependencies: list[str]

    @classmethod
    def of(cls, project: Project) -> "Packaging":
        path = project.root / "pyproject.toml"
        data = read_toml(path)
        system = data.get("build-system", {})
        if system.get("build-backend") != _BACKEND:
            raise CannotRunError(f"{path} must have build-backend = '{_BACKEND}'")
        return cls(system.get("requires", []), data.get("project", {}).get("dependencies", []))


def build_wheel(
    environments: Environments,
    sdk: Sdk | None,
    architectures: Sequence[str],
    folder: Path,
    log: Path | None = None,
) -> Path:
    """Builds in `folder`/cmake, with CUDA if there is an `sdk`, and returns the wheel."""
    project = environments.project
    settings = project.matrix.build
    # One environment for all lanes gives nanobind's sources one path, and so one cache key.
    builder = environments.shared(
        "build", Packaging.of(project).build_requires, settings.header_requires
    )
    ccache = sdk.ccache if sdk else machine_ccache()
    defines = {
        "CMAKE_TOOLCHAIN_FILE": str(folder / "conan" / "conan_toolchain.cmake"),
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        **({"CMAKE_CUDA_ARCHITECTURES": ";".join(architectures)} if sdk else {}),
        **{f"CMAKE_{each}_COMPILER_LAUNCHER": str(ccache) for each in ("CXX", "CUDA") if ccache},
        **settings.defines,
        **(settings.cuda_defines if sdk else settings.cpu_defines),
    }
    _configure(project, sdk, folder, (defines, builder.python, sys.base_prefix, tools_folder()))

    variables = builder.variables | {
        "CMAKE_GENERATOR": "Ninja",
        "CCACHE_BASEDIR": str(project.root),
        "CCACHE_DIR": os.environ.get("CCACHE_DIR", str(Store().compiler_cache)),
    }
    if sdk and " " in str(sdk.toolchain.target_dir):
        # CMake cuts at the space the library path that it learns from nvcc.
        variables |= prepended("LIBRARY_PATH", [sdk.toolchain.target_dir / "lib"])

    def run_hook(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        env = {**variables, **(extra_environ or {})}
        if log:
            if logged(cmd, log, cwd=project.root, env=env):
                raise ProjectError("the build failed")
        elif attempt(cmd, cwd=project.root, env=env, capture=False).returncode:
            raise ProjectError("the build failed; the cause is above")

    say("compiling, and packing the wheel")
    dist = folder / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    dist.mkdir()
    backend = BuildBackendHookCaller(
        str(project.root), _BACKEND, runner=run_hook, python_executable=str(builder.python)
    )
    config = {f"cmake.define.{name}": value for name, value in defines.items()}
    try:
        return dist / backend.build_wheel(str(dist), {"build-dir": str(folder / "cmake"), **config})
    except BackendUnavailable as error:
        raise CannotRunError(f"{builder.python} lacks scikit-build-core") from error


def _configure(project: Project, sdk: Sdk | None, folder: Path, settings: object) -> None:
    """Runs Conan and starts CMake afresh, if anything that CMake would cache has changed."""
    recipe = project.root / "conanfile.py"
    stamp = Stamp(
        folder / "conan" / "stamp",
        settings,
        sdk and (sdk.cudnn, sdk.toolchain),
        host_compiler(),
        [os.environ.get(name) for name in _CACHED_VARIABLES],
        [path.read_bytes() for path in (recipe, *sorted(conan.RECIPES.glob("*.py")))],
    )
    if stamp.is_current():
        return
    say("running Conan")
    for stale in ("conan", "cmake"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    if sdk:
        sdk.toolchain.verify()
    conan.install(recipe, sdk, folder / "conan")
    stamp.write()
