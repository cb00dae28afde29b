"""Has Conan turn an SDK and the project's recipe into a CMake toolchain file and preset."""

import sys
from pathlib import Path

from cudnn_matrix.errors import CannotRunError, MatrixError, ProjectError
from cudnn_matrix.process import run
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Sdk

RECIPES = Path(__file__).parent / "recipes"

# `python -m` would do, but Conan has no __main__, and its script need not be on PATH.
_CONAN = (sys.executable, "-c", "import sys; from conan.cli.cli import main; main(sys.argv[1:])")


def install(recipe: Path, sdk: Sdk | None, folder: Path) -> None:
    """Writes conan_toolchain.cmake into `folder`, with a Conan home of its own in there."""

    def conan(*arguments: str | Path, blame: type[MatrixError] = CannotRunError) -> None:
        run([*_CONAN, *arguments], env={"CONAN_HOME": str(folder / "home")}, blame=blame)

    conan("profile", "detect")
    options = [f"--options=&:cuda={sdk is not None}"]
    if sdk:
        cudnn, toolchain = sdk.cudnn, sdk.toolchain
        conan("export", RECIPES / "cudnn.py", f"--version={dotted(cudnn.version)}")
        conan("export", RECIPES / "cuda_toolchain.py", f"--version={dotted(toolchain.version)}")
        options += [
            f"--options=cudnn/*:root={cudnn.root}",
            f"--options=cudnn/*:include_dir={cudnn.include_dir}",
            f"--options=cudnn/*:lib_dir={cudnn.lib_dir}",
            f"--options:build=cuda-toolchain/*:nvcc={toolchain.nvcc}",
        ]
    conan(
        "install",
        recipe,
        "--no-remote",
        "--build=missing",
        f"--output-folder={folder}",
        "--conf=tools.cmake.cmaketoolchain:generator=Ninja",
        "--conf=tools.cmake.cmaketoolchain:user_presets=",
        *options,
        blame=ProjectError,
    )
