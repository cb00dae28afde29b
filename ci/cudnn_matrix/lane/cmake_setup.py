"""What CMake is told of a lane, for every builder that ends up running it."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from cudnn_matrix.lane import conan
from cudnn_matrix.lane.building import Build, arguments_of, ccache_of, defines_of, start
from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.lane.trace import REDIRECT_VARIABLE
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.provider import Sdk
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.sdk.toolkit import Toolkit
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import source_files
from cudnn_matrix.system.process import prepended, tools_folder
from cudnn_matrix.system.stamp import Stamp

_FIND_MODULE = Path(__file__).parents[1] / "data" / "FindCUDNN.cmake"
# CMake reads these only when it first configures a folder.
_CACHED_VARIABLES = ("CC", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "LDFLAGS")


def prepare(job: BuildJob, environment: Environment) -> tuple[Build, dict[str, str]]:
    """Returns the build, and CMake's variables.

    It runs Conan and starts CMake afresh, if anything that CMake would cache has changed.
    """
    project, sdk, lane = job.project, job.sdk, job.folder
    if not (job.source / "CMakeLists.txt").is_file():
        raise CannotRunError(
            f"{project.root / project.matrix.build.source} has no CMakeLists.txt: "
            "name the folder that has one as `source`, or another `system`, in [build]"
        )
    settings = project.matrix.build
    recipe = conan.recipe_in(project.root)
    ccache = ccache_of(job)
    languages = ("C", "CXX", "CUDA") if job.toolkit else ("CXX", "CUDA")
    defines = {
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        **({"CMAKE_TOOLCHAIN_FILE": str(conan.toolchain_file(lane / "conan"))} if recipe else {}),
        **(
            {}
            if _has_find_module(project.root)
            else {"CMAKE_MODULE_PATH": str(_FIND_MODULE.parent)}
        ),
        **({"CMAKE_CUDA_ARCHITECTURES": ";".join(job.architectures)} if sdk else {}),
        **(_whereabouts(sdk, lane / "links") if sdk else {}),
        **(_in_toolkit(job.toolkit) if job.toolkit else {}),
        **{f"CMAKE_{each}_COMPILER_LAUNCHER": str(ccache) for each in languages if ccache},
        **defines_of(job),
    }
    build = start(job, environment, by_ninja=True)
    stamp = Stamp(
        lane / "stamp",
        (defines, settings.conan_home, environment.python, sys.base_prefix, tools_folder()),
        (job.source, arguments_of(job), settings.requires, settings.variables),
        build.variables.get(REDIRECT_VARIABLE),
        sdk and (sdk.cudnn, sdk.toolchain),
        host_compiler(),
        [os.environ.get(name) for name in _CACHED_VARIABLES],
        [path.read_bytes() for path in (recipe, *sorted(conan.RECIPES.glob("*.py"))) if path],
    )
    if not stamp.is_current():
        (lane / "stamp").unlink(missing_ok=True)
        for stale in ("conan", job.build_folder.name, "links"):
            shutil.rmtree(lane / stale, ignore_errors=True)
        if sdk:
            sdk.toolchain.verify()
        if sdk and not job.toolkit:
            _link(sdk.cudnn, lane / "links")
        if recipe:
            say("running Conan")
            conan.install(project, recipe, sdk and _compiling_in(sdk, job.toolkit), lane / "conan")
        stamp.write()

    variables = build.variables | {"CMAKE_GENERATOR": "Ninja"}
    if sdk and not job.toolkit and " " in str(sdk.toolchain.target_dir):
        # CMake cuts at the space the library path that it learns from nvcc.
        variables |= prepended("LIBRARY_PATH", [sdk.toolchain.target_dir / "lib"])
    return Build(job, variables), defines


def _whereabouts(sdk: Sdk, links: Path) -> dict[str, str]:
    """The last two serve a project that calls find_path and find_library itself."""
    places = {
        "CMAKE_CUDA_COMPILER": sdk.toolchain.nvcc,
        "CUDAToolkit_ROOT": sdk.toolchain.nvcc.parent.parent,
        "CUDNN_ROOT": sdk.cudnn.root,
        "CMAKE_INCLUDE_PATH": sdk.cudnn.include_dir,
        "CMAKE_LIBRARY_PATH": links,
    }
    return {name: str(place) for name, place in places.items()}


def _in_toolkit(toolkit: Toolkit) -> dict[str, str]:
    """The same, where the lane has a whole CUDA. The last is for find_package(CUDA)."""
    places = {
        "CMAKE_CUDA_COMPILER": toolkit.nvcc,
        "CUDAToolkit_ROOT": toolkit.cuda_home,
        "CUDNN_ROOT": toolkit.root,
        "CMAKE_INCLUDE_PATH": toolkit.root / "include",
        "CMAKE_LIBRARY_PATH": ";".join(map(str, toolkit.link_dirs)),
        "CUDA_TOOLKIT_ROOT_DIR": toolkit.cuda_home,
    }
    return {name: str(place) for name, place in places.items()}


def _compiling_in(sdk: Sdk, toolkit: Toolkit | None) -> Sdk:
    """Conan's toolchain file names nvcc too, and has the last word."""
    return replace(sdk, toolchain=replace(sdk.toolchain, nvcc=toolkit.nvcc)) if toolkit else sdk


def _link(cudnn: Cudnn, links: Path) -> None:
    """Wheels lack the unversioned names that find_library looks for."""
    links.mkdir(parents=True)
    for library in cudnn.lib_dir.glob(f"libcudnn*.so.{cudnn.version[0]}"):
        for name in (library.name, library.stem):
            (links / name).symlink_to(library)


def _has_find_module(root: Path) -> bool:
    """Ours must not hide one of the project's, whose results may have other names."""
    return any(each.name == _FIND_MODULE.name for each in source_files(root))
