"""A lane: the project built against one SDK, or none, and installed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.lane.cmake import prepare
from cudnn_matrix.lane.environment import Environment, Environments
from cudnn_matrix.lane.label import labelled
from cudnn_matrix.lane.wheel import Packaging, build_wheel
from cudnn_matrix.project.config import CPU
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Runtime, Sdk
from cudnn_matrix.system.console import exclusive
from cudnn_matrix.system.process import prepended

BUILD_VARIABLE = "CUDNN_MATRIX_BUILD"


@dataclass(frozen=True)
class Lane:
    sdk: Sdk | None
    architectures: list[str]
    folder: Path
    # None for a project that CTest tests where it was built.
    wheel: Path | None
    environment: Environment

    @property
    def build_folder(self) -> Path:
        return self.folder / "cmake"

    @property
    def product(self) -> Path:
        return self.wheel or self.build_folder


def building_environment(environments: Environments) -> Environment:
    """One for all lanes gives the sources of a build requirement one path, and so one cache key."""
    project = environments.project
    requires = Packaging.of(project).build_requires
    return environments.shared("build", requires, project.matrix.build.header_requires)


def testing_environment(environments: Environments, sdk: Sdk | None) -> Environment:
    """What the wheel and its tests require."""
    project = environments.project
    settings = project.matrix.test
    name, requires = "test", [*Packaging.of(project).dependencies, *settings.requires]
    if sdk and sdk.gpu:
        cuda = str(sdk.toolchain.version[0])
        name += f"-cuda{cuda}"
        requires += [each.replace("{cuda}", cuda) for each in settings.gpu_requires]
    return environments.shared(name, requires)


@contextmanager
def built_lane(
    environments: Environments,
    sdk: Sdk | None,
    arch: str | None,
    base: Environment,
    *,
    log: Path | None = None,
    wheel: Path | None = None,
) -> Iterator[Lane]:
    """Builds a lane, unless its `wheel` is given, and installs any wheel over `base`.

    No other process touches it while it is open.
    """
    architectures = sdk.toolchain.architectures(sdk.cudnn.version, sdk.gpu, arch) if sdk else []
    project = environments.project
    folder = project.work_folder("lanes", sdk.name if sdk else CPU)
    with exclusive(folder):
        if wheel is None:
            has_wheel = Packaging.of(project).has_wheel
            # CTest's tests keep the interpreter that CMake found, so that must be the tests' own.
            builder = building_environment(environments) if has_wheel else base
            build = prepare(project, builder, sdk, architectures, folder, log)
            if has_wheel:
                wheel = labelled(build_wheel(build, builder.python, folder / "dist"), sdk)
            else:
                build.compile()
        installed = environments.with_wheel(base, wheel, folder / "env") if wheel else base
        variables = installed.variables | _variables(Provider(project), sdk)
        variables[BUILD_VARIABLE] = str(folder / "cmake")
        yield Lane(sdk, architectures, folder, wheel, Environment(installed.python, variables))


def runtime_variables(runtime: Runtime) -> dict[str, str]:
    """What puts a cuDNN first in a command's reach, and tells the command of it."""
    variables = prepended("LD_LIBRARY_PATH", runtime.lib_dirs) | {
        "CUDNN_MATRIX_CUDNN_VERSION": dotted(runtime.cudnn.version),
        "CUDNN_MATRIX_CUDNN_LIBDIR": str(runtime.cudnn.lib_dir),
    }
    return variables | ({"CUDNN_MATRIX_GPU": "1"} if runtime.can_execute else {})


def _variables(provider: Provider, sdk: Sdk | None) -> dict[str, str]:
    if sdk is None:
        return {}
    others = [each for each in provider.at_hand() if each.version != sdk.cudnn.version]
    variables = runtime_variables(sdk.runtime) | {
        "CUDNN_MATRIX_OTHERS": json.dumps({dotted(c.version): str(c.lib_dir) for c in others}),
    }
    if sdk.gpu and sdk.toolchain.nvcc.is_relative_to(provider.store.home):
        # Where CuPy finds the headers for the kernels that it compiles.
        variables["CUDA_PATH"] = str(sdk.toolchain.target_dir)
    return variables
