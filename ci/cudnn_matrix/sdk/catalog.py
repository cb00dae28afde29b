"""Which packages make up each entry of the store, by the registries' word."""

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


def toolchain_cuda(cuda: int) -> int:
    """The major version of the toolchain for a cuDNN that was built for CUDA `cuda`."""
    return max(cuda, min(_CUDA_VERSIONS))


def toolchain_entry(cuda: int) -> str:
    return f"toolchain-cuda{toolchain_cuda(cuda)}"


def runtime_entry(cuda: int) -> str:
    return f"runtime-cuda{cuda}"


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
        raise CannotRunError(f"this cudnn-matrix knows of no packages for {entry}")

    def _conda_releases(self) -> dict[Release, list[Package]]:
        self._store.provide_rattler()
        from cudnn_matrix.sdk import conda

        return conda.cudnn_releases(self._store.repodata)

    def _solve(self, *specs: str) -> list[Package]:
        self._store.provide_rattler()
        from cudnn_matrix.sdk import conda

        return conda.resolve(specs, self._store.repodata)
