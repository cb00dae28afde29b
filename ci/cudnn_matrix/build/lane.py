"""A lane: the project built against one SDK, or none, and installed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.build.environment import Environment, Environments
from cudnn_matrix.build.wheel import build_wheel
from cudnn_matrix.config import CPU
from cudnn_matrix.console import exclusive
from cudnn_matrix.process import prepended
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Sdk


@dataclass(frozen=True)
class Lane:
    sdk: Sdk | None
    architectures: list[str]
    folder: Path
    wheel: Path
    environment: Environment


@contextmanager
def built_lane(
    environments: Environments, sdk: Sdk | None, arch: str | None, base: Environment
) -> Iterator[Lane]:
    """Builds a lane and installs it over `base`. No other process touches it while it is open."""
    architectures = sdk.toolchain.architectures(sdk.cudnn.version, sdk.gpu, arch) if sdk else []
    folder = environments.project.work_folder("lanes", sdk.name if sdk else CPU)
    with exclusive(folder):
        wheel = build_wheel(environments, sdk, architectures, folder)
        installed = environments.with_wheel(base, wheel, folder / "env")
        variables = installed.variables | _variables(Provider(environments.project), sdk)
        yield Lane(sdk, architectures, folder, wheel, Environment(installed.python, variables))


def _variables(provider: Provider, sdk: Sdk | None) -> dict[str, str]:
    """What puts the lane's cuDNN first in reach, and tells the tests of it."""
    if sdk is None:
        return {}
    others = [each for each in provider.at_hand() if each.version != sdk.cudnn.version]
    variables = prepended("LD_LIBRARY_PATH", sdk.lib_dirs) | {
        "CUDNN_MATRIX_CUDNN_VERSION": dotted(sdk.cudnn.version),
        "CUDNN_MATRIX_CUDNN_LIBDIR": str(sdk.cudnn.lib_dir),
        "CUDNN_MATRIX_OTHERS": json.dumps({dotted(c.version): str(c.lib_dir) for c in others}),
    }
    if sdk.can_execute:
        variables["CUDNN_MATRIX_GPU"] = "1"
    if sdk.gpu and sdk.toolchain.nvcc.is_relative_to(provider.store.home):
        # Where CuPy finds the headers for the kernels that it compiles.
        variables["CUDA_PATH"] = str(sdk.toolchain.target_dir)
    return variables
