"""Describes an SDK to Conan, and has it turn the project's recipe into a CMake toolchain file."""

import json
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Sdk
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.console import exclusive
from cudnn_matrix.system.errors import CannotRunError, MatrixError, ProjectError
from cudnn_matrix.system.process import prepended, run, tools_folder

RECIPES = Path(__file__).parent / "recipes"

# `python -m` would do, but Conan has no __main__, and its script need not be on PATH.
_CONAN = (sys.executable, "-c", "import sys; from conan.cli.cli import main; main(sys.argv[1:])")
# Keeps our recipes from hiding a user's own of the same name.
_USER = "cudnn-matrix"


@dataclass(frozen=True)
class Conan:
    # None is the user's own.
    home: Path | None = None

    def run(self, *arguments: str | Path, blame: type[MatrixError] = CannotRunError) -> str:
        home = {"CONAN_HOME": str(self.home)} if self.home else {}
        env = home | prepended("PATH", [tools_folder()])
        try:
            return run([*_CONAN, *arguments], env=env, blame=blame)
        except ProjectError as error:
            if "Unable to connect to remote" in str(error):
                raise CannotRunError(str(error)) from error
            raise

    def describe(self, sdk: Sdk | None) -> str:
        """Exports recipes for the SDK, and returns a profile that makes a build take them."""
        self.run("profile", "detect", "--exist-ok")
        if sdk is None:
            return "include(default)\n"
        cudnn, cuda = dotted(sdk.cudnn.version), dotted(sdk.toolchain.version)
        for recipe, version in (("cudnn.py", cudnn), ("cuda_toolchain.py", cuda)):
            self.run("export", RECIPES / recipe, f"--version={version}", f"--user={_USER}")
        return (
            "include(default)\n"
            f"[replace_requires]\ncudnn/*: cudnn/{cudnn}@{_USER}\n"
            f"[replace_tool_requires]\ncuda-toolchain/*: cuda-toolchain/{cuda}@{_USER}\n"
            "[options]\n"
            f"cudnn/*:root={sdk.cudnn.root}\n"
            f"cudnn/*:include_dir={sdk.cudnn.include_dir}\n"
            f"cudnn/*:lib_dir={sdk.cudnn.lib_dir}\n"
            f"cuda-toolchain/*:nvcc={sdk.toolchain.nvcc}\n"
        )


def recipe_in(root: Path) -> Path | None:
    return next(filter(Path.is_file, (root / "conanfile.py", root / "conanfile.txt")), None)


def install(project: Project, recipe: Path, sdk: Sdk | None, folder: Path) -> None:
    """Writes into `folder` what the recipe generates, and `toolchain_file` among it."""
    private = project.matrix.build.conan_home == "lane"
    conan = Conan(folder / "home" if private else None)
    profile = folder / "profile"
    folder.mkdir(parents=True, exist_ok=True)
    # Conan's cache is not safe for two lanes at once.
    with nullcontext() if private else exclusive(Store().home / "conan"):
        profile.write_text(conan.describe(sdk), encoding="utf-8")
        answer = conan.run(
            "install",
            recipe,
            *(["--no-remote"] if private else []),
            *([f"--options=&:cuda={sdk is not None}"] if _has_cuda_option(conan, recipe) else []),
            f"--profile:all={profile}",
            "--build=missing",
            f"--output-folder={folder}",
            "--conf=tools.cmake.cmaketoolchain:generator=Ninja",
            "--conf=tools.cmake.cmaketoolchain:user_presets=",
            "--format=json",
            blame=ProjectError,
        )
    generators = Path(_parsed(answer)["graph"]["nodes"]["0"]["generators_folder"])
    generated = generators / "conan_toolchain.cmake"
    if not generated.is_file():
        raise CannotRunError(f"{recipe} must use Conan's CMakeToolchain generator")
    # The recipe's layout decides where that lies, and the file finds others from its own place.
    toolchain_file(folder).write_text(f"include([[{generated}]])\n", encoding="utf-8")


def toolchain_file(folder: Path) -> Path:
    return folder / "toolchain.cmake"


def _has_cuda_option(conan: Conan, recipe: Path) -> bool:
    if recipe.suffix != ".py":
        return False
    answer = conan.run("inspect", recipe, "--format=json", blame=ProjectError)
    return "cuda" in _parsed(answer)["options_definitions"]


def _parsed(answer: str) -> Any:
    """A recipe may have printed before."""
    return json.loads(answer[max(0, answer.rfind("\n{\n")) :])
