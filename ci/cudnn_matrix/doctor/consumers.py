"""Finds what needs cuDNN in an environment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cudnn_matrix.doctor.environment import CUDNN_WHEEL, Environment, Package
from cudnn_matrix.doctor.frameworks import framework_of, wheel_libraries
from cudnn_matrix.doctor.installs import front_name
from cudnn_matrix.doctor.loader import Requester, real
from cudnn_matrix.doctor.needs import Consumer, Need, Preload, Use, When, major_in
from cudnn_matrix.doctor.requirements import Requirements
from cudnn_matrix.doctor.strings import may_hold, strings_in
from cudnn_matrix.sdk.model import Version, parse_version
from cudnn_matrix.system.files import walk

_LIBRARY = re.compile(r"(?!libcudnn).+\.so(\.\d+)*")
# auditwheel adds a hash to the name of each library that it copies into a wheel.
_RENAMED = re.compile(r"libcudnn-\w+\.so\.([\d.]+)")
_OPENED = rb"libcudnn\.so(?:\.\d+)?"
# The major of these two is CUDA's.
_CUDA = r"libcu(?:dart|blas)(?:-\w+)?\.so\.(\d+)"
# NVIDIA's other libraries are gigabytes, and none needs cuDNN.
_PASSED_OVER = {"nvidia", "__pycache__"}


def find_consumers(environment: Environment) -> list[Consumer]:
    """The packages by name, and then the libraries that no package's record lists."""
    requirements = Requirements(environment)
    packages = [p for _, p in sorted(environment.packages.items())]
    found = [_of_package(each, environment, requirements) for each in packages]
    owned = {file for package in environment.installed for file in package.libraries}
    # Whatever loads such a library may give it its cuDNN.
    loose = [of_file(each, Use.OPTIONAL) for each in _libraries(environment) if each not in owned]
    python = tuple(Requester.of(real(environment.python)).rpath)
    return [
        replace(each, needs=tuple(replace(n, inherited=n.inherited + python) for n in each.needs))
        for each in (*found, *loose)
        if each.needs
    ]


def of_file(file: Path, use: Use) -> Consumer:
    needs = tuple(_links(file, [])) if may_hold(file, b"libcudnn") else ()
    return Consumer(str(file), needs, built_on=_vendored_version(needs), use=use)


def _libraries(environment: Environment) -> Iterator[Path]:
    for site in environment.sites():
        for folder, folders, names in walk(site):
            folders[:] = sorted(set(folders) - _PASSED_OVER)
            yield from (folder / n for n in sorted(names) if _LIBRARY.fullmatch(n))


def _of_package(package: Package, environment: Environment, requirements: Requirements) -> Consumer:
    if CUDNN_WHEEL.fullmatch(package.name):
        return Consumer(str(package), ())
    framework, pin = framework_of(package), requirements.pin_of(package)
    files = [
        file
        for file in package.libraries
        if _LIBRARY.fullmatch(file.name) and not file.is_relative_to(package.site / "nvidia")
    ]
    suspects = [each for each in files if may_hold(each, b"libcudnn")]
    needs = tuple(need for each in suspects for need in _links(each, files))
    if not (needs or framework):
        needs = tuple(_opens(suspects))
    built_on = max(_vendored_version(needs), pin.floor if pin else ())
    cuda = _cuda_of(needs) or (pin.cuda if pin else None)
    found = Consumer(str(package), needs, package, built_on, cuda, pin)
    if framework:
        found = framework(found, package, environment)
    elif needs:
        found = _guess_ways(found, package, environment, requirements)
    if not found.needs and found.binding_pin:
        # Its metadata alone speaks of cuDNN, so it is taken to use the wheel.
        names = tuple(map(front_name, built_on[:1] or (9, 8)))
        preload = Preload(tuple(environment.cuda_libraries), cause="its requirement")
        return replace(found, needs=(Need(package.info, names),), preload=preload)
    return found


def _links(file: Path, siblings: Sequence[Path]) -> Iterator[Need]:
    needed = [each for each in Requester.of(file).needed if each.startswith("libcudnn")]
    if not needed:
        return
    loaders = (each for each in map(Requester.of, siblings) if file.name in each.needed)
    inherited = tuple(place for each in loaders for place in each.rpath)
    renamed = next(filter(_RENAMED.fullmatch, needed), "")
    own = Requester.of(file)
    folders = [file.parent, *(each.folder for each in (*own.rpath, *inherited, *own.runpath))]
    vendored = next((f / renamed for f in folders if renamed and (f / renamed).is_file()), None)
    if renamed:
        yield Need(file, (renamed,), True, inherited, vendored)
        return
    for major in sorted(set(filter(None, map(major_in, needed)))):
        yield Need(file, (front_name(major),), True, inherited)


def _opens(files: Iterable[Path]) -> Iterator[Need]:
    for file in files:
        # The newest major first, and the name with no version last.
        if names := sorted(strings_in(file, _OPENED), key=lambda n: -(major_in(n) or 0)):
            yield Need(file, tuple(names))


def _vendored_version(needs: Sequence[Need]) -> Version:
    names = (_RENAMED.fullmatch(each.names[0]) for each in needs)
    return max(((parse_version(name[1]) or ())[:2] for name in names if name), default=())


def _cuda_of(needs: Sequence[Need]) -> int | None:
    for need in needs:
        linked = re.search(_CUDA, " ".join(Requester.of(need.file).needed))
        names = [linked[0]] if linked else strings_in(need.file, rb"libcublas\.so\.\d+")
        if len(names) == 1:
            return major_in(*names)
    return None


def _guess_ways(
    found: Consumer, package: Package, environment: Environment, requirements: Requirements
) -> Consumer:
    """An unknown package gets the benefit of the doubt, if its code may open the wheel."""
    if not any(each.linked for each in found.needs):
        found = replace(found, use=Use.ON_GPU if found.majors else Use.OPTIONAL)
    linked = (name for each in found.needs for name in Requester.of(each.file).needed)
    if requirements.needs(package, "torch") or any(n.startswith("libtorch") for n in linked):
        return replace(found, preload=Preload(wheel_libraries(environment), cause="`import torch`"))
    if any(
        "libcudnn" in text or ("nvidia" in text and "cudnn" in text) for text in package.sources()
    ):
        files = tuple(environment.cuda_libraries)
        return replace(found, preload=Preload(files, When.IF_NOT_FOUND, "its own code, presumably"))
    return found
