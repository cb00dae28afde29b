"""The environment variables that put a lane's cuDNN in a command's reach."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.lane.trace import REDIRECT_VARIABLE, wrappers
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider, Runtime, Sdk
from cudnn_matrix.sdk.toolkit import Toolkit
from cudnn_matrix.system.process import prepended

BUILD_VARIABLE = "CUDNN_MATRIX_BUILD"
# The names under which builds look for the two.
_CUDA_NAMES = ("CUDA_HOME", "CUDA_PATH", "CUDA_BIN_PATH", "CUDAToolkit_ROOT")
_CUDNN_NAMES = ("CUDNN_ROOT", "CUDNN_ROOT_DIR", "CUDNN_HOME", "CUDNN_PATH")
# A build never sees the user's values of these.
REPLACED = (*_CUDA_NAMES, *_CUDNN_NAMES, "CUDNN_INCLUDE_DIR", "CUDNN_LIBRARY_DIR", "CUDACXX")


def runtime_variables(runtime: Runtime) -> dict[str, str]:
    """What puts a cuDNN first in a command's reach, and tells the command of it."""
    variables = prepended("LD_LIBRARY_PATH", runtime.lib_dirs) | {
        "CUDNN_MATRIX_CUDNN_VERSION": dotted(runtime.cudnn.version),
        "CUDNN_MATRIX_CUDNN_LIBDIR": str(runtime.cudnn.lib_dir),
    }
    return variables | ({"CUDNN_MATRIX_GPU": "1"} if runtime.can_execute else {})


def build_variables(sdk: Sdk, toolkit: Toolkit, path: str) -> dict[str, str]:
    """What puts a cuDNN and its CUDA first in reach of whatever builds or loads.

    `path` is the PATH that the command would have had.
    """
    root, cuda = str(toolkit.root), str(toolkit.cuda_home)
    folders = [str(toolkit.nvcc.parent), *path.split(os.pathsep)]
    variables = {
        **runtime_variables(sdk.runtime),
        **prepended("LD_LIBRARY_PATH", [*sdk.lib_dirs, *toolkit.loader_dirs(bool(sdk.gpu))]),
        # The machine's nvcc may lie in /usr/bin, which must not come before all else.
        "PATH": path if folders[0] in folders[1:] and root != cuda else os.pathsep.join(folders),
        **prepended("CPATH", toolkit.include_dirs),
        **prepended("LIBRARY_PATH", toolkit.link_dirs),
        **prepended("PKG_CONFIG_PATH", [toolkit.root / "lib/pkgconfig"]),
        **prepended("CMAKE_PREFIX_PATH", [toolkit.root]),
        **dict.fromkeys(_CUDA_NAMES, cuda),
        **dict.fromkeys(_CUDNN_NAMES, root),
        "CUDNN_INCLUDE_DIR": f"{root}/include",
        "CUDNN_LIBRARY_DIR": f"{root}/lib",
        "CUDACXX": str(toolkit.nvcc),
        # CMake 4 refuses a project that asks for less.
        "CMAKE_POLICY_VERSION_MINIMUM": os.environ.get("CMAKE_POLICY_VERSION_MINIMUM", "3.5"),
    }
    # An earlier `env` has left another lane's folders, which would fill this one's gaps.
    if (earlier := os.environ.get("CUDNN_ROOT", root)) != root and Path(
        earlier
    ).parent == toolkit.root.parent:
        stale = (earlier, os.environ.get("CUDNN_MATRIX_CUDNN_LIBDIR", earlier))
        for name in (each for each in variables if each.endswith("PATH")):
            kept = (
                e
                for e in variables[name].split(os.pathsep)
                if not e.startswith(stale) or e == str(sdk.cudnn.lib_dir)
            )
            variables[name] = os.pathsep.join(kept)
    return variables


def redirected(folders: Sequence[str]) -> list[str]:
    """These, and the user's."""
    asked = [*folders, *os.environ.get(REDIRECT_VARIABLE, "").split(os.pathsep)]
    return list(dict.fromkeys(each.rstrip("/") for each in asked if each.strip("/")))


def redirection(folders: Sequence[str], path: str) -> dict[str, str]:
    """What makes the compilers take CUDA_HOME for these folders, and for the user's."""
    if not (names := os.pathsep.join(redirected(folders))):
        return {}
    return {REDIRECT_VARIABLE: names, "PATH": os.pathsep.join([str(wrappers()), path])}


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
