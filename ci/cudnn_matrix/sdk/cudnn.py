"""A cuDNN on disk: in the store, in a folder, in the system or in a Python environment."""

import filecmp
import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.sdk.model import Version, dotted
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import attempt, prepended, run

# The same layouts as in cmake/FindCUDNN.cmake.
_MULTIARCH = sysconfig.get_config_var("MULTIARCH") or "x86_64-linux-gnu"
_PREFIXES = (".", "nvidia/cudnn", "cuda", "targets/*")
_INCLUDE_DIRS = ("include", f"include/{_MULTIARCH}")
_LIB_DIRS = ("lib", "lib64", f"lib/{_MULTIARCH}")
_HEADERS = ("cudnn_version.h", "cudnn.h", "cudnn_version_v[0-9]*.h", "cudnn_v[0-9]*.h")
SYSTEM_ROOTS = ("/usr/local/cuda", "/usr/local", "/usr")


@dataclass(frozen=True)
class Cudnn:
    version: Version
    root: Path
    include_dir: Path
    lib_dir: Path

    def cuda_major(self) -> int | None:
        """The CUDA that it was built for, asked in a child since a broken install aborts."""
        ask = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cudnnGetCudartVersion())"
        library = self.lib_dir / f"libcudnn.so.{self.version[0]}"
        env = prepended("LD_LIBRARY_PATH", [self.lib_dir, *self.sibling_lib_dirs()])
        answer = attempt([sys.executable, "-c", ask, library], env=env).stdout.strip()
        return int(answer) // 1000 if answer.isdigit() else None

    def owns(self, file: Path) -> bool:
        """Whether it is one of this cuDNN's libraries, or a copy of one."""
        own = {each.resolve() for each in self.lib_dir.glob("libcudnn*.so*") if each.is_file()}
        return file in own or (file.is_file() and any(filecmp.cmp(file, f, False) for f in own))

    def sibling_lib_dirs(self) -> list[Path]:
        """Where pip has put the CUDA libraries that NVIDIA's wheel depends on."""
        if self.root.parts[-2:] != ("nvidia", "cudnn"):
            return []
        names = ("cu[0-9]*", "cublas", "cuda_nvrtc", "cuda_runtime")
        return [path for name in names for path in self.root.parent.glob(f"{name}/lib")]

    def missing_libraries(self, lib_dirs: Sequence[Path]) -> set[str]:
        """What its libraries link to and the loader cannot find, even in `lib_dirs`."""
        files = sorted(self.lib_dir.glob(f"libcudnn*.so.{self.version[0]}"))
        env = {
            "LC_ALL": "C",
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, [self.lib_dir, *lib_dirs])),
        }
        listing = attempt(["ldd", *files], env=env).stdout
        return set(re.findall(r"(\S+) => not found", listing))


def _under(prefix: Path, folders: Sequence[str], names: Sequence[str]) -> list[Path]:
    found = (sorted((prefix / each).glob(name), reverse=True) for each in folders for name in names)
    return [path for paths in found for path in paths if path.is_file()]


def _prefixes(root: Path) -> Iterator[Path]:
    """The folders in `root` that hold cuDNN's headers under include/."""
    for pattern in _PREFIXES:
        for prefix in [root] if pattern == "." else sorted(root.glob(pattern)):
            if _under(prefix, _INCLUDE_DIRS, _HEADERS):
                yield prefix


def header_version(header: Path) -> Version | None:
    text = header.read_text(encoding="utf-8-sig", errors="replace")
    macros = dict(re.findall(r"^\s*#\s*define\s+CUDNN_(\w+)\s+(\d+)\b", text, re.M))
    parts = [macros[name] for name in ("MAJOR", "MINOR", "PATCHLEVEL") if name in macros]
    return tuple(map(int, parts)) if len(parts) == 3 else None


def headers_in(root: Path) -> tuple[Path, Path, Version]:
    """The prefix in `root` that has cuDNN's headers, their folder and their version."""
    prefix = next(_prefixes(root), None)
    if prefix is None:
        raise CannotRunError(f"{root} holds no cuDNN: it has no include/cudnn.h or the like")
    headers = _under(prefix, _INCLUDE_DIRS, _HEADERS)
    for header in headers:
        if version := header_version(header):
            return prefix, header.parent, version
    raise CannotRunError(f"no cuDNN version macros in {', '.join(map(str, headers))}")


def library_folders(root: Path) -> list[Path]:
    """The folders in `root` where an install of cuDNN keeps its libraries."""
    patterns = (f"{prefix}/{folder}" for prefix in _PREFIXES for folder in _LIB_DIRS)
    return [folder for pattern in patterns for folder in sorted(root.glob(pattern))]


def in_folder(root: Path) -> Cudnn:
    prefix, include_dir, version = headers_in(root)
    libraries = _under(prefix, _LIB_DIRS, [f"libcudnn.so.{version[0]}"])
    if not libraries:
        raise CannotRunError(
            f"{prefix} has the headers of cuDNN {dotted(version)}, but no libcudnn.so.{version[0]}"
        )
    return Cudnn(version, prefix, include_dir, libraries[0].parent)


def in_system() -> Cudnn:
    for root in map(Path, SYSTEM_ROOTS):
        if any(_prefixes(root)):
            return in_folder(root)
    raise CannotRunError(f"the system has no cuDNN with headers in {', '.join(SYSTEM_ROOTS)}")


def interpreters(first: Path | None = None) -> list[str]:
    """`first`, ours and the user's.

    ci/dev and bare Nox run us in an environment of their own, which they put first on PATH.
    """
    outer = [each for each in os.get_exec_path() if Path(each) != Path(sys.executable).parent]
    users = shutil.which("python3", path=os.pathsep.join(outer))
    return list(dict.fromkeys(str(each) for each in (first, sys.executable, users) if each))


def search_path(python: str) -> list[Path]:
    answer = run([python, "-c", "import json, sys; print(json.dumps(sys.path))"])
    try:
        # A .pth file may have printed before.
        return [Path(each) for each in json.loads(answer.strip().rpartition("\n")[2]) if each]
    except ValueError as error:
        raise CannotRunError(f"{python} is not a Python interpreter") from error


def in_python(first: Path | None = None) -> Cudnn:
    """NVIDIA's wheel, as the first of the `interpreters` that has one sees it."""
    pythons = interpreters(first)
    for python in pythons:
        for folder in search_path(python):
            if any(_prefixes(Path(folder, "nvidia", "cudnn"))):
                return in_folder(Path(folder, "nvidia", "cudnn").resolve())
    raise CannotRunError(
        f"no cuDNN wheel, such as nvidia-cudnn-cu12, is installed for {' or '.join(pythons)}"
    )
