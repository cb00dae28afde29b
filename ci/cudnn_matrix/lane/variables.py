"""The environment variables that put a lane's cuDNN in a command's reach."""

import json

from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Runtime, Sdk
from cudnn_matrix.system.process import prepended

BUILD_VARIABLE = "CUDNN_MATRIX_BUILD"


def runtime_variables(runtime: Runtime) -> dict[str, str]:
    """What puts a cuDNN first in a command's reach, and tells the command of it."""
    variables = prepended("LD_LIBRARY_PATH", runtime.lib_dirs) | {
        "CUDNN_MATRIX_CUDNN_VERSION": dotted(runtime.cudnn.version),
        "CUDNN_MATRIX_CUDNN_LIBDIR": str(runtime.cudnn.lib_dir),
    }
    return variables | ({"CUDNN_MATRIX_GPU": "1"} if runtime.can_execute else {})


def lane_variables(provider: Provider, sdk: Sdk | None) -> dict[str, str]:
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
