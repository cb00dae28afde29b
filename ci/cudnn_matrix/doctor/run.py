"""Examines an environment."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from cudnn_matrix.analysis.binaries import read_binary
from cudnn_matrix.analysis.findings import Finding, errors
from cudnn_matrix.doctor.consumers import find_consumers, of_file
from cudnn_matrix.doctor.environment import Environment
from cudnn_matrix.doctor.faults import gpu_problems, known_faults
from cudnn_matrix.doctor.installs import WHEEL, Install, front_name, majors_in
from cudnn_matrix.doctor.loader import Loader, Place, real
from cudnn_matrix.doctor.needs import Consumer, Need, Preload, Use
from cudnn_matrix.doctor.overlaps import overlaps
from cudnn_matrix.doctor.plans import Plan
from cudnn_matrix.doctor.problems import problem_of
from cudnn_matrix.doctor.remedies import Remedies
from cudnn_matrix.doctor.routes import Route, Router
from cudnn_matrix.sdk import cudnn
from cudnn_matrix.sdk.gpu import Gpu, find_gpu
from cudnn_matrix.system.errors import CannotRunError


@dataclass(frozen=True)
class Verdict:
    route: Route
    # No error concerns it or the install that it gets.
    sound: bool


@dataclass(frozen=True)
class Diagnosis:
    python: str
    gpu: Gpu | None
    installs: list[Install]
    verdicts: list[Verdict]
    # What a package would get that asked by name, or opened the wheel by path.
    plain_routes: list[Route]
    findings: list[Finding]


def diagnose(python: str | None, binaries: Sequence[Path]) -> Diagnosis:
    """`binaries` are programs or libraries to follow, beside the environment's own."""
    named = [_binary(file) for file in binaries]
    environment, consumers = _environment(python)
    router, gpu = Router(environment, Loader.of_this_shell()), find_gpu()
    for place in _places(environment, router.loader):
        for major in majors_in(place.folder):
            router.install_at(place, major)
    plain = [router.follow(each) for each in _plain_consumers(router)]
    routes = [router.follow(each) for each in (*named, *consumers)]
    installs = list(router.installs.values())

    # A GPU, or any cuDNN, shows that the user does not mean to stay on the CPU.
    needed = (Use.ALWAYS, Use.ON_GPU) if gpu or installs else (Use.ALWAYS,)
    remedies = Remedies(router, [r for r in routes if r.winner or r.consumer.use in needed])
    # With no package to judge it by, an environment is judged by what one would get.
    packaged = any(each.package for each in consumers)
    judged = routes if packaged else [*(each for each in plain if each.winner), *routes]
    of_routes = {
        each.consumer: [
            *_of_route(each, router, remedies, each.consumer.use in needed),
            *_overwritten(each.consumer, environment),
        ]
        for each in judged
    }
    used = [route.winner for each in judged if (route := each.on_request or each).winner]
    of_installs = {each: list(_of_install(each, remedies, gpu, each in used)) for each in installs}
    findings = [each for found in (*of_routes.values(), *of_installs.values()) for each in found]
    relevant = [each for each in installs if each in used or not packaged]
    findings += _rivals(relevant)
    findings += [fault for each in relevant for fault in known_faults(each, gpu)]
    findings.sort(key=lambda each: each.level)

    def verdict(route: Route) -> Verdict:
        winner = (route.on_request or route).winner
        found = [*of_routes[route.consumer], *(of_installs.get(winner, ()) if winner else ())]
        return Verdict(route, not errors(found))

    return Diagnosis(environment.python, gpu, installs, list(map(verdict, routes)), plain, findings)


def _binary(file: Path) -> Consumer:
    if not any(name.startswith("libcudnn") for name in read_binary(file, symbols=False).needed):
        raise CannotRunError(f"{file} does not link cuDNN")
    # A library may be given its cuDNN by whatever loads it.
    return of_file(file.resolve(), Use.OPTIONAL if ".so" in file.name else Use.ALWAYS)


def _environment(python: str | None) -> tuple[Environment, list[Consumer]]:
    """The interpreter named, or else the first that has a cuDNN wheel or a consumer, or ours."""
    if python is not None and not (python := shutil.which(named := python)):
        raise CannotRunError(f"--python {named} is no program")
    candidates = [
        Environment.of(e) for e in ([os.path.abspath(python)] if python else cudnn.interpreters())
    ]
    having = [each for each in candidates if any(map(majors_in, each.cudnn_folders))]
    for each in having[:1] or candidates:
        if (consumers := find_consumers(each)) or having:
            return each, consumers
    return candidates[0], []


def _places(environment: Environment, loader: Loader) -> Iterator[Place]:
    """Every folder in reach. Of those that are the same, the first gives an install its origin."""
    yield from (Place(folder, WHEEL) for folder in environment.cudnn_folders)
    prefix = real(environment.python).parent.parent
    roots = [(prefix, "conda")] if (prefix / "conda-meta").is_dir() else []
    roots += [(Path(each), "system") for each in cudnn.SYSTEM_ROOTS]
    variables = {"CONDA_PREFIX": "conda", "CUDNN_ROOT": "CUDNN_ROOT", "CUDA_PATH": "CUDA_PATH"}
    roots += [(Path(os.environ[k]), origin) for k, origin in variables.items() if os.environ.get(k)]
    for root, origin in roots:
        yield from (Place(real(folder), origin) for folder in cudnn.library_folders(root))
    cached = [place for name, place in loader.cached.items() if name.startswith("libcudnn")]
    yield from (Place(each.folder, "system") for each in (*cached, *loader.defaults))
    yield from (place for name, place in loader.loaded.items() if name.startswith("libcudnn"))
    yield from loader.library_path


def _plain_consumers(router: Router) -> list[Consumer]:
    python = real(router.environment.python)
    needs = {major: (Need(python, (front_name(major),)),) for _, major in router.installs}
    by_name = [Consumer(f'dlopen("{front_name(major)}")', needs[major]) for major in sorted(needs)]
    by_path = [
        Consumer(
            "a package that opens the wheel",
            needs[major],
            preload=Preload((wheel.front,), cause="its place on sys.path"),
        )
        for major in sorted(needs)
        if (wheel := router.wheel(major))
    ]
    return by_name + by_path


def _of_route(
    route: Route, router: Router, remedies: Remedies, required: bool
) -> Iterator[Finding]:
    if problem := problem_of(route, router, required):
        level = "error" if problem.fatal else "note"
        remedy = remedies.for_route(route) if problem.mendable else ""
        name = route.consumer.name
        yield Finding(name, 0, problem.rule, problem.message, level=level, remedy=remedy)


def _overwritten(consumer: Consumer, environment: Environment) -> Iterator[Finding]:
    """Such as onnxruntime-gpu by onnxruntime, which leaves it the CPU alone."""
    if (package := consumer.package) is None:
        return
    sharing = (p for p in environment.installed if p.libraries.keys() & package.libraries.keys())
    for clash in overlaps(sharing):
        if package in clash.packages and clash.won[package] < clash.files:
            rivals = [each for each in clash.packages if each is not package]
            remedy = Plan(uninstall=rivals, reinstall=[package]).line(environment)
            yield Finding(consumer.name, 0, "overwritten", str(clash), remedy=remedy)


def _of_install(
    install: Install, remedies: Remedies, gpu: Gpu | None, in_use: bool
) -> Iterator[Finding]:
    for defect in install.defects:
        remedy = remedies.for_defect(install, defect)
        yield Finding(str(install.front), 0, defect.rule, defect.message, remedy=remedy)
    yield from gpu_problems(install, gpu, in_use) if gpu else ()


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
