"""Examines an environment."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from cudnn_matrix.analysis.binaries import is_library, needing, read_binary
from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.doctor.faults import gpu_problems, known_faults
from cudnn_matrix.doctor.installs import Install, examine, majors_in
from cudnn_matrix.doctor.loader import Loader, Place, Requester
from cudnn_matrix.doctor.routes import Route, Router
from cudnn_matrix.sdk import cudnn
from cudnn_matrix.sdk.gpu import Gpu, find_gpu
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import walk

_WHEEL = "wheel"


@dataclass(frozen=True)
class Diagnosis:
    python: str
    gpu: Gpu | None
    installs: list[Install]
    routes: list[Route]
    findings: list[Finding]


def diagnose(python: str | None, binaries: Sequence[Path]) -> Diagnosis:
    """`binaries` are programs or libraries to follow, beside the environment's own."""
    for file in binaries:
        if not any(name.startswith("libcudnn") for name in read_binary(file).needed):
            raise CannotRunError(f"{file} does not link cuDNN")
    python, search_path = _environment(python)
    installs: dict[tuple[Path, int], Install] = {}

    def install_at(place: Place, major: int) -> Install:
        if (place.folder, major) not in installs:
            installs[place.folder, major] = examine(place.folder, major, place.cause)
        return installs[place.folder, major]

    loader = Loader()
    for place in _places(python, search_path, loader):
        for major in majors_in(place.folder):
            install_at(place, major)
    wheels = {each.major: each for each in reversed(installs.values()) if each.origin == _WHEEL}

    router = Router(loader, install_at, Requester.of(Path(python).resolve()))
    routes = [
        router.by_name(major, wheels.get(major)) for major in sorted({m for _, m in installs})
    ]
    routes += map(router.by_path, wheels.values())
    for file in [*(each.resolve() for each in binaries), *_linked_to_cudnn(search_path)]:
        routes += router.linked(file)

    gpu, found = find_gpu(), list(installs.values())
    findings = [each for route in routes for each in route.findings]
    for install in found:
        in_use = any(route.winner is install for route in routes)
        findings += [*install.findings, *known_faults(install)]
        findings += gpu_problems(install, gpu, in_use) if gpu else []
    findings += _rivals(found)
    findings.sort(key=lambda each: (each.level, each.rule == "known-fault"))
    return Diagnosis(python, gpu, found, routes, findings)


def _environment(python: str | None) -> tuple[str, list[Path]]:
    """The interpreter named, or else the one whose wheel SPEC `pip` means, or else ours."""
    if python is not None and not (python := shutil.which(named := python)):
        raise CannotRunError(f"--python {named} is no program")
    paths = {
        each: cudnn.search_path(each) for each in ([python] if python else cudnn.interpreters())
    }
    having = (each for each in paths if any(majors_in(p.folder) for p in _wheels(paths[each])))
    chosen = next(having, next(iter(paths)))
    return chosen, paths[chosen]


def _wheels(search_path: Sequence[Path]) -> list[Place]:
    # Older wheels of PyTorch bundle their own copy.
    folders = (each / lib for each in search_path for lib in ("nvidia/cudnn/lib", "torch/lib"))
    return [Place(Path(os.path.realpath(folder)), _WHEEL) for folder in folders]


def _places(python: str, search_path: Sequence[Path], loader: Loader) -> Iterator[Place]:
    """Every folder in reach. Of those that are the same, the first gives an install its origin."""
    yield from _wheels(search_path)
    prefix = Path(python).resolve().parent.parent
    roots = [(prefix, "conda")] if (prefix / "conda-meta").is_dir() else []
    roots += [(Path(each), "system") for each in cudnn.SYSTEM_ROOTS]
    variables = {"CONDA_PREFIX": "conda", "CUDNN_ROOT": "CUDNN_ROOT", "CUDA_PATH": "CUDA_PATH"}
    roots += [(Path(os.environ[k]), origin) for k, origin in variables.items() if os.environ.get(k)]
    for root, origin in roots:
        yield from (Place(Path(os.path.realpath(f)), origin) for f in cudnn.library_folders(root))
    yield from (Place(each.folder, "system") for each in loader.system)
    yield from [*loader.preloaded.values(), *loader.library_path]


def _linked_to_cudnn(search_path: Sequence[Path]) -> Iterator[Path]:
    libraries = {
        path
        for root in search_path
        if root.name.endswith("-packages") or str(root) in os.environ.get("PYTHONPATH", "")
        for folder, _, names in walk(root)
        for name in names
        if ".so" in name and not name.startswith("libcudnn")
        if is_library(path := folder / name)
    }
    return needing(sorted(libraries), "libcudnn")


def _rivals(installs: Sequence[Install]) -> Iterator[Finding]:
    for one, other in combinations(installs, 2):
        if one.major == other.major >= 8 and one.version != other.version:
            message = (
                f"{one} and {other} have sub-libraries of the same names. A process that opens "
                "both, even by path, mixes them, and its calls abort or fail (status 1002 or 3009)"
            )
            remedy = "let a process open only one, or remove the one that nothing needs"
            yield Finding(
                str(one.front), 0, "mixed-libraries", message, level="note", remedy=remedy
            )
