"""Chooses one of NVIDIA's wheels that suits all who would use it."""

from collections.abc import Sequence
from itertools import combinations

from packaging.specifiers import SpecifierSet

from cudnn_matrix.doctor.environment import Package
from cudnn_matrix.doctor.needs import Consumer, major_in
from cudnn_matrix.doctor.plans import NoRemedyError
from cudnn_matrix.doctor.requirements import Pin, numbers_in, satisfiable
from cudnn_matrix.sdk.model import dotted

FIRST_CUDA_IN_WHEELS = 11
_USUAL_CUDA = 12
# From it on, CUDA's wheels share one folder and have no suffix, and there is no cuDNN 8.
_CUDA_13 = 13
# The wheels that are not named for their library.
_COMPONENTS = {"cudart": "cuda_runtime", "nvrtc": "cuda_nvrtc"}


def major_of(wheel: Package) -> int | None:
    return next(iter(numbers_in(wheel.version)), None)


def common_pin(
    major: int, cuda: int | None, users: Sequence[Consumer], installed: Sequence[Package]
) -> Pin:
    """A wheel of that major for all `users`. `cuda` counts if none of them has a preference."""
    alike = [each for each in users if major in each.majors]
    wishes = [each.binding_pin.cuda for each in alike if each.binding_pin]
    cuda = next(filter(None, [*wishes, *(each.cuda for each in alike), cuda]), _USUAL_CUDA)
    if cuda < FIRST_CUDA_IN_WHEELS or major < (9 if cuda >= _CUDA_13 else 8):
        raise NoRemedyError(f"conda install -c conda-forge cudnn={major}")
    name = _wheel_for(cuda)
    # Wheels for two CUDAs can lie side by side, if they hold different majors.
    pins = {
        each: Pin(each.binding_pin.wheel if each.binding_pin else name, accepted(each, major))
        for each in users
        if each in alike or _wheel_of(each, installed) == name
    }
    for (one, a), (other, b) in combinations(pins.items(), 2):
        if a.wheel != b.wheel or not satisfiable(a.versions & b.versions):
            raise NoRemedyError(_cannot_share(one, other))
    versions = SpecifierSet(f">={major},<{major + 1}")
    for each in pins.values():
        versions &= each.versions
    return Pin(name, _simplest(versions))


def accepted(consumer: Consumer, major: int) -> SpecifierSet:
    """The releases that it accepts: those of `major`, if it can use that."""
    major = major if major in consumer.majors else max(consumer.majors, default=major)
    floor = consumer.built_on if consumer.built_on[:1] == (major,) else (major,)
    versions = SpecifierSet(f">={dotted(floor)},<{major + 1}")
    return versions & consumer.binding_pin.versions if consumer.binding_pin else versions


def cuda_wheel(library: str, cuda: int) -> tuple[str, str]:
    """The wheel that holds one of CUDA's libraries, and the folder that it unpacks it in."""
    stem = library.removeprefix("lib").partition(".")[0].removesuffix("Lt")
    component = _COMPONENTS.get(stem, stem)
    name = f"nvidia-{component.replace('_', '-')}"
    if cuda < _CUDA_13:
        return f"{name}-cu{cuda}", f"nvidia/{component}/lib"
    return f"{name}=={major_in(library) or cuda}.*", f"nvidia/cu{cuda}/lib"


def _wheel_for(cuda: int | None) -> str:
    return f"nvidia-cudnn-cu{cuda or _USUAL_CUDA}"


def _wheel_of(consumer: Consumer, installed: Sequence[Package]) -> str:
    """The wheel that it requires, or else uses, or else would."""
    if consumer.binding_pin:
        return consumer.binding_pin.wheel
    used = (each.name for each in installed if major_of(each) in consumer.majors)
    return next(used, _wheel_for(consumer.cuda))


def _simplest(versions: SpecifierSet) -> SpecifierSet:
    if exact := [each for each in versions if each.operator == "==" and "*" not in each.version]:
        return SpecifierSet(str(exact[0]))
    ordered = sorted(versions, key=lambda each: numbers_in(each.version))
    lower, upper = ([each for each in ordered if each.operator == sign] for sign in (">=", "<"))
    rest = [each for each in ordered if each.operator not in (">=", "<")]
    return SpecifierSet(",".join(map(str, [*lower[-1:], *upper[:1], *rest])))


def _cannot_share(one: Consumer, other: Consumer) -> str:
    advice = "".join(f" ({each.advice})" for each in (one, other) if each.advice)
    return (
        f"none exists. {one.name} and {other.name} cannot share an environment: the first needs "
        f"{one.wants}, and the second {other.wants}. Give each its own environment, or take "
        f"another version of one of them{advice}"
    )
