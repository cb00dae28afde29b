"""A lane: the project built against one SDK, or none, and installed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.build.environment import Environment, Environments
from cudnn_matrix.build.wheel import Packaging, build_wheel
from cudnn_matrix.config import CPU
from cudnn_matrix.console import exclusive
from cudnn_matrix.process import prepended
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Runtime, Sdk


@dataclass(frozen=True)
class Lane:
    sdk: Sdk | None
    architectures: list[str]
    folder: Path
    wheel: Path
    environment: Environment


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
    """Builds a lane, unless its `wheel` is given, and installs it over `base`.

    No other process touches it while it is open.
    """
    architectures = sdk.toolchain.architectures(sdk.cudnn.version, sdk.gpu, arch) if sdk else []
    folder = environments.project.work_folder("lanes", sdk.name if sdk else CPU)
    with exclusive(folder):
        wheel = wheel or build_wheel(environments, sdk, architectures, folder, log)
        installed = environments.with_wheel(base, wheel, folder / "env")
        variables = installed.variables | _variables(Provider(environments.project), sdk)
        yield Lane(sdk, architectures, folder, wheel, Environment(installed.python, variables))


def reach(runtime: Runtime) -> dict[str, str]:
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
    variables = reach(sdk.runtime) | {
        "CUDNN_MATRIX_OTHERS": json.dumps({dotted(c.version): str(c.lib_dir) for c in others}),
    }
    if sdk.gpu and sdk.toolchain.nvcc.is_relative_to(provider.store.home):
        # Where CuPy finds the headers for the kernels that it compiles.
        variables["CUDA_PATH"] = str(sdk.toolchain.target_dir)
    return variables
