"""Which packages make up each entry of the store, by the registries' word."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cudnn_matrix.sdk import pypi
from cudnn_matrix.sdk.model import OLDEST_CUDNN, Package, Release
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.errors import CannotRunError

CCACHE = "ccache"

# No compiler for CUDA 10 is to be had, and that of 12 takes the headers of every older cuDNN.
_CUDA_VERSIONS = {12: "12.9", 13: "13.0"}
_COMPILER = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-nvrtc-dev")
_RUNTIME = ("libcublas", "cuda-nvrtc")
# conda-forge has CUDA 11's libraries only within the whole toolkit.
_CUDA_11_RUNTIME = ("nvidia-cublas-cu11", "nvidia-cuda-nvrtc-cu11")
# Headers and link stubs, about a megabyte in all.
_LIBRARIES = (
    *("libcublas-dev", "libcufft-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"),
    *("cuda-driver-dev", "cuda-nvtx", "cuda-nvtx-dev", "cuda-profiler-api"),
)
# The real libraries, by how their names begin, each with the entries that it needs to load.
_REAL = {
    "libcublas": ("runtime",),
    "libnvrtc": ("runtime",),
    "libcufft": ("libcufft", "libnvjitlink"),
    "libcurand": ("libcurand",),
    "libcusolver": ("libcusolver", "libcusparse", "libnvjitlink", "runtime"),
    "libcusparse": ("libcusparse", "libnvjitlink"),
}


def toolchain_cuda(cuda: int) -> int:
    """The major version of the toolchain for a cuDNN that was built for CUDA `cuda`."""
    return max(cuda, min(_CUDA_VERSIONS))


def toolchain_entry(cuda: int) -> str:
    return f"toolchain-cuda{toolchain_cuda(cuda)}"


def runtime_entry(cuda: int) -> str:
    return f"runtime-cuda{cuda}"


def libraries_entry(cuda: int) -> str:
    return f"libraries-cuda{toolchain_cuda(cuda)}"


def real_entries(cuda: int, sonames: Iterable[str] = _REAL) -> list[str]:
    """The entries that hold those of CUDA's libraries; by default, all of them."""
    names = {n for each in sonames for key in _REAL if each.startswith(key) for n in _REAL[key]}
    return [f"{name}-cuda{toolchain_cuda(cuda)}" for name in sorted(names)]


@dataclass
class Offer:
    """The releases that the registries list, and why any registry did not answer."""

    releases: dict[Release, list[Package]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._offer: Offer | None = None

    def offer(self) -> Offer:
        if self._offer is None:
            offer = Offer()
            # Where both have a release, NVIDIA's own wheel comes last and wins.
            for list_releases in (self._conda_releases, pypi.cudnn_releases):
                try:
                    found = list_releases()
                except CannotRunError as error:
                    offer.problems.append(str(error))
                    continue
                offer.releases |= {r: found[r] for r in found if r.version >= OLDEST_CUDNN}
            # Only once it is whole, since lanes that run side by side share a catalog.
            self._offer = offer
        return self._offer

    def packages(self, entry: str) -> list[Package]:
        if release := Release.of_entry(entry):
            offer = self.offer()
            if release not in offer.releases:
                raise CannotRunError("\n".join([f"no registry offers {entry}", *offer.problems]))
            return offer.releases[release]
        if entry == CCACHE:
            return self._solve("ccache")
        if entry == runtime_entry(11):
            return [pypi.pin(name) for name in _CUDA_11_RUNTIME]
        for cuda, version in _CUDA_VERSIONS.items():
            if entry == runtime_entry(cuda):
                solved = self._solve(f"cuda-version={version}", *_RUNTIME)
                return [each for each in solved if each.name in _RUNTIME]
            if entry == toolchain_entry(cuda):
                # conda's libstdc++ stays out, or the linker might prefer it to the compiler's.
                solved = self._solve(f"cuda-version={version}", *_COMPILER)
                return [p for p in solved if p.name.startswith("cuda-") and p.name not in _RUNTIME]
            if entry == libraries_entry(cuda):
                solved = self._solve(f"cuda-version={version}", *_LIBRARIES)
                return [p for p in solved if p.name.removesuffix("_linux-64") in _LIBRARIES]
            if entry in real_entries(cuda):
                name = entry.rpartition("-")[0]
                return [p for p in self._solve(f"cuda-version={version}", name) if p.name == name]
        raise CannotRunError(f"this cudnn-matrix knows of no packages for {entry}")

    def _conda_releases(self) -> dict[Release, list[Package]]:
        self._store.provide_rattler()
        from cudnn_matrix.sdk import conda

        return conda.cudnn_releases(self._store.repodata)

    def _solve(self, *specs: str) -> list[Package]:
        self._store.provide_rattler()
        from cudnn_matrix.sdk import conda

        return conda.resolve(specs, self._store.repodata)
