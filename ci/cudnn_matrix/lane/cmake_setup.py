"""What CMake is told of a lane, for every builder that ends up running it."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.lane import conan
from cudnn_matrix.lane.environment import Environment
from cudnn_matrix.lane.model import BuildJob
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.provider import Sdk, machine_ccache
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, ProjectError
from cudnn_matrix.system.files import source_files
from cudnn_matrix.system.process import Command, Env, prepended, tools_folder
from cudnn_matrix.system.stamp import Stamp
from cudnn_matrix.system.watch import supervise

_FIND_MODULE = Path(__file__).parents[1] / "data" / "FindCUDNN.cmake"
# CMake reads these only when it first configures a folder.
_CACHED_VARIABLES = ("CC", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "LDFLAGS")


@dataclass(frozen=True)
class Build:
    """A build folder that is ready for CMake."""

    root: Path
    folder: Path
    defines: dict[str, str]
    variables: dict[str, str]
    log: Path | None

    def run(self, command: Command, extra: Env | None = None) -> None:
        if supervise(command, {**self.variables, **(extra or {})}, self.root, self.log).status:
            raise ProjectError("the build failed" + ("" if self.log else "; the cause is above"))


def prepare(job: BuildJob, environment: Environment) -> Build:
    """Runs Conan and starts CMake afresh, if anything that CMake would cache has changed."""
    project, sdk, lane = job.project, job.sdk, job.folder
    if not (project.root / "CMakeLists.txt").is_file():
        raise CannotRunError(f"{project.root} has no CMakeLists.txt")
    settings = project.matrix.build
    recipe = conan.recipe_in(project.root)
    ccache = sdk.ccache if sdk else machine_ccache()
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
        **{f"CMAKE_{each}_COMPILER_LAUNCHER": str(ccache) for each in ("CXX", "CUDA") if ccache},
        **settings.defines,
        **(settings.cuda_defines if sdk else settings.cpu_defines),
    }
    stamp = Stamp(
        lane / "stamp",
        (defines, settings.conan_home, environment.python, sys.base_prefix, tools_folder()),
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
            _link(sdk.cudnn, lane / "links")
        if recipe:
            say("running Conan")
            conan.install(project, recipe, sdk, lane / "conan")
        stamp.write()

    variables = environment.variables | {
        "CMAKE_GENERATOR": "Ninja",
        "CCACHE_BASEDIR": str(project.root),
        "CCACHE_DIR": os.environ.get("CCACHE_DIR", str(Store().compiler_cache)),
    }
    if sdk and " " in str(sdk.toolchain.target_dir):
        # CMake cuts at the space the library path that it learns from nvcc.
        variables |= prepended("LIBRARY_PATH", [sdk.toolchain.target_dir / "lib"])
    return Build(project.root, job.build_folder, defines, variables, job.log)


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


def _link(cudnn: Cudnn, links: Path) -> None:
    """Wheels lack the unversioned names that find_library looks for."""
    links.mkdir(parents=True)
    for library in cudnn.lib_dir.glob(f"libcudnn*.so.{cudnn.version[0]}"):
        for name in (library.name, library.stem):
            (links / name).symlink_to(library)


def _has_find_module(root: Path) -> bool:
    """Ours must not hide one of the project's, whose results may have other names."""
    return any(each.name == _FIND_MODULE.name for each in source_files(root))
