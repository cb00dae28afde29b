"""Turns a SPEC into a cuDNN on disk with its toolchain."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk import cudnn, toolkit
from cudnn_matrix.sdk.catalog import (
    CCACHE,
    Catalog,
    libraries_entry,
    real_entries,
    runtime_entry,
    toolchain_cuda,
    toolchain_entry,
)
from cudnn_matrix.sdk.cudnn import Cudnn
from cudnn_matrix.sdk.gpu import Gpu, find_gpu
from cudnn_matrix.sdk.lock import LOCK, SHIPPED, read_lock, read_pins
from cudnn_matrix.sdk.model import Release, Version, best_match, dotted, nearest, parse_version
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.sdk.toolchain import Toolchain
from cudnn_matrix.sdk.toolkit import Toolkit
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, did_you_mean

# cuDNN for CUDA 10 has cuBLAS linked in.
_FIRST_CUDA_WITH_RUNTIME = 11


@dataclass(frozen=True)
class Runtime:
    """All that a command runs with."""

    name: str
    cudnn: Cudnn
    lib_dirs: tuple[Path, ...]
    gpu: Gpu | None
    gpu_refusal: str | None

    @property
    def can_execute(self) -> bool:
        return self.gpu is not None and self.gpu_refusal is None


@dataclass(frozen=True)
class Sdk:
    """All that a lane builds and runs with."""

    name: str
    cudnn: Cudnn
    toolchain: Toolchain
    ccache: Path | None
    # For LD_LIBRARY_PATH: cuDNN's folder, then those of what it opens.
    lib_dirs: tuple[Path, ...]
    gpu: Gpu | None

    @property
    def gpu_refusal(self) -> str | None:
        return self.gpu.refusal(self.cudnn.version, self.toolchain.version[0]) if self.gpu else None

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.name, self.cudnn, self.lib_dirs, self.gpu, self.gpu_refusal)


def machine_ccache() -> Path | None:
    return Path(found) if (found := shutil.which("ccache")) else None


class Provider:
    def __init__(self, project: Project) -> None:
        self.store = Store()
        self.catalog = Catalog(self.store)
        self.pins = read_lock(project.root)
        self.lanes = {
            name: Release(parse_version(lane.cudnn) or (), lane.cuda)
            for name, lane in project.matrix.lanes.items()
        }

    def lane_entries(self) -> set[str]:
        """Every entry that the project's lanes may need: those to lock, and not to prune."""
        entries = {CCACHE} if self.lanes else set()
        for release in self.lanes.values():
            entries |= {release.entry, toolchain_entry(release.cuda), *_runtimes(release.cuda)}
            entries |= {libraries_entry(release.cuda), *real_entries(release.cuda)}
        return entries

    def stored(self) -> list[Release]:
        return [release for name in self.store.entries() if (release := Release.of_entry(name))]

    def at_hand(self) -> list[Cudnn]:
        """Every cuDNN that can be had with no download."""
        found = [cudnn.in_folder(self.store.path(release.entry)) for release in self.stored()]
        for find in (cudnn.in_system, cudnn.in_python):
            with suppress(CannotRunError):
                found.append(find())
        return found

    def sdk(self, spec: str, *, python: Path | None = None, own_tools: bool = False) -> Sdk:
        """Fetches what `spec` needs. `python` is the first place to look for SPEC `pip`.

        With `own_tools`, a cuDNN from outside the store takes the machine's nvcc, whatever it is.
        """
        name, source = self.identify(spec, python)
        if isinstance(source, Release):
            return self._with_store_tools(name, self._unpacked(source), source.cuda)
        return self._from_machine(name, source, own_tools)

    def runtime(self, spec: str) -> Runtime:
        """Fetches only what running on `spec` needs: no toolchain."""
        name, source = self.identify(spec)
        if isinstance(source, Release):
            found, cuda = self._unpacked(source), source.cuda
            lib_dirs = self._lib_dirs(found, cuda)
        else:
            found, cuda = source, source.cuda_major() or 0
            lib_dirs = [found.lib_dir, *found.sibling_lib_dirs()]
        gpu = find_gpu()
        refusal = gpu.refusal(found.version, cuda) if gpu else None
        return Runtime(name, found, tuple(lib_dirs), gpu, refusal)

    def identify(self, spec: str, python: Path | None = None) -> tuple[str, Release | Cudnn]:
        """The name of a SPEC's lane, and what it stands for. Fetches nothing."""
        if spec in self.lanes:
            if self.lanes[spec].entry not in self.pins:
                raise CannotRunError(
                    f"lane {spec} is not in {LOCK}: run `invoke sdk.lock`, "
                    "or `cudnn-matrix sdk.lock` in a project that has no tasks.py"
                )
            return spec, self.lanes[spec]
        if spec == "system":
            return spec, cudnn.in_system()
        if spec == "pip":
            return spec, cudnn.in_python(python)
        if version := parse_version(spec):
            release = self.release(version)
            lanes = (name for name, pinned in self.lanes.items() if pinned == release)
            return next(lanes, release.entry), release
        if spec and (folder := Path(spec).expanduser().resolve()).is_dir():
            name = f"folder-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
            return name, cudnn.in_folder(folder)
        names = [*self.lanes, "system", "pip"]
        raise CannotRunError(
            f"'{spec}' is not a version such as 9.10.2, a folder, or one of {', '.join(names)}."
            + did_you_mean(spec, names)
        )

    def release(self, wanted: Version) -> Release:
        """A pinned release if one matches, else the newest. An exact one needs no network."""
        stored = self.stored()
        if found := best_match(wanted, [*self.lanes.values(), *(stored if wanted[2:] else [])]):
            return found
        offer = self.catalog.offer()
        known = [*offer.releases, *stored, *self.lanes.values()]
        for problem in offer.problems:
            say(problem)
        if found := best_match(wanted, known):
            return found
        where = "the registries that answered" if offer.problems else "either registry"
        others = ", ".join(nearest(wanted, known)) or "none"
        raise CannotRunError(f"there is no cuDNN {dotted(wanted)} in {where}. Nearest: {others}")

    def gpu_libraries(self, cuda: int) -> list[Path]:
        """Fetches the entries that a cuDNN for that CUDA needs on a GPU."""
        return [self._entry(each) for each in _runtimes(cuda)]

    def toolkit(self, sdk: Sdk) -> Toolkit:
        """The cuDNN within a whole CUDA. It fetches headers and link stubs, but no real library."""
        if not self._is_stored(sdk.toolchain):
            return toolkit.beside_machine(self.store.toolkits, sdk.cudnn, sdk.toolchain)
        cuda = sdk.toolchain.version[0]
        libraries = self._addition(libraries_entry(cuda), cuda)
        real = map(self.store.path, real_entries(cuda))
        return toolkit.from_store(self.store.toolkits, sdk.cudnn, sdk.toolchain, libraries, real)

    def fetch_real(self, sdk: Sdk, sonames: Iterable[str] | None = None) -> None:
        """Fetches those of CUDA's real libraries that bear these names, or all of them."""
        cuda = sdk.toolchain.version[0]
        if self._is_stored(sdk.toolchain):
            for entry in real_entries(cuda) if sonames is None else real_entries(cuda, sonames):
                self._addition(entry, cuda)

    def _is_stored(self, toolchain: Toolchain) -> bool:
        return toolchain.nvcc.parents[1] == self.store.path(toolchain_entry(toolchain.version[0]))

    def _addition(self, entry: str, cuda: int) -> Path:
        """Where the lock is silent, the tool's own pins serve the toolchain that they go with."""
        shipped, stored = read_pins(SHIPPED), self.store.manifest(toolchain_entry(cuda))
        if stored and set(stored.packages) & set(shipped[toolchain_entry(cuda)]):
            self.pins.setdefault(entry, shipped[entry])
        return self._entry(entry)

    def _entry(self, entry: str) -> Path:
        return self.store.ensure(entry, self.pins.get(entry), lambda: self.catalog.packages(entry))

    def _unpacked(self, release: Release) -> Cudnn:
        return cudnn.in_folder(self._entry(release.entry))

    def _from_machine(self, name: str, found: Cudnn, own_tools: bool) -> Sdk:
        cuda = found.cuda_major()
        toolchain = Toolchain.of_machine()
        if toolchain is None or not (own_tools or _suits(toolchain, cuda)):
            return self._with_store_tools(name, found, cuda or 12)
        lib_dirs = (found.lib_dir, *found.sibling_lib_dirs(), toolchain.target_dir / "lib")
        return Sdk(name, found, toolchain, machine_ccache(), lib_dirs, find_gpu())

    def _with_store_tools(self, name: str, found: Cudnn, cuda: int) -> Sdk:
        toolchain = Toolchain.of(self._entry(toolchain_entry(cuda)) / "bin" / "nvcc")
        lib_dirs = (*self._lib_dirs(found, cuda), toolchain.target_dir / "lib")
        ccache = self._entry(CCACHE) / "bin" / "ccache"
        return Sdk(name, found, toolchain, ccache, lib_dirs, find_gpu())

    def _lib_dirs(self, found: Cudnn, cuda: int) -> list[Path]:
        gpu = find_gpu()
        lib_dirs = [found.lib_dir, *found.sibling_lib_dirs()]
        # cuBLAS is half a gigabyte: fetch it only for a GPU, or a cuDNN that links to it.
        runtimes = self.gpu_libraries(cuda) if gpu else []
        if not gpu and any("cublas" in each for each in found.missing_libraries(lib_dirs)):
            runtimes = [self._entry(runtime_entry(cuda))]
        for folder in runtimes:
            lib_dirs += [*folder.glob("targets/*/lib"), *folder.glob("nvidia/*/lib")]
        return lib_dirs


def _suits(toolchain: Toolchain, cuda: int | None) -> bool:
    """Whether it is a whole toolkit, of the CUDA that a cuDNN was built for."""
    return toolchain.version[0] == cuda and (toolchain.target_dir / "include/nvrtc.h").exists()


def _runtimes(cuda: int) -> list[str]:
    """cuBLAS and NVRTC for a cuDNN's own CUDA and, for the tests, for its toolchain's."""
    majors = sorted({cuda, toolchain_cuda(cuda)})
    return [runtime_entry(each) for each in majors if each >= _FIRST_CUDA_WITH_RUNTIME]
