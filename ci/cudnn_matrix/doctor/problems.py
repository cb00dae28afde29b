"""What goes wrong on a consumer's route, in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudnn_matrix.doctor.installs import Install, first_part
from cudnn_matrix.doctor.needs import UNVERSIONED, Use
from cudnn_matrix.doctor.routes import Route, Router


@dataclass(frozen=True)
class Problem:
    rule: str
    message: str
    fatal: bool = True
    # Whether to advise a change: a harmless difference needs none.
    mendable: bool = True


def problem_of(route: Route, router: Router, required: bool) -> Problem | None:
    """The first cause alone, since one remedy mends all that a consumer lacks.

    `required` says whether it is an error for this consumer to go without cuDNN.
    """
    found = list(_unloadable(route, router, required))
    if route.winner and route.place:
        found += _with_winner(route, route.winner, route.place.cause, router)
    if wheels := router.unmet_pin(route):
        listed = " and ".join(map(str, wheels))
        message = f"requires {route.consumer.wants}, but the environment has {listed}"
        found.insert(0, Problem("wrong-release", message))
    return max(found, key=lambda each: each.fatal, default=None)


def _unloadable(route: Route, router: Router, required: bool) -> Iterator[Problem]:
    consumer, need = route.consumer, route.need
    if route.on_request and consumer.preload:
        message = (
            f"does not look in NVIDIA's wheels by itself. It gets {route.on_request.winner} in a "
            f"program that runs `{consumer.preload.cause}` first, and otherwise stays on the CPU"
        )
        yield Problem("out-of-reach", message, fatal=False)
    elif route.winner is None:
        problem = _not_found(route, router, required)
        # Most who install such a package never use cuDNN through it.
        if not (
            consumer.package and consumer.use is Use.OPTIONAL and problem.rule == "cannot-load"
        ):
            yield problem
    elif route.absent:
        message = f"gets {route.winner}, but {need.file.name} also links {', '.join(route.absent)}"
        yield Problem("cannot-load", f"{message}, which the loader does not find", required)


def _not_found(route: Route, router: Router, required: bool) -> Problem:
    consumer, need = route.consumer, route.need
    if need.vendored:
        asks = f"its own {need.vendored.name} is only cuDNN's front library, and aborts on first "
        asks += f"use without {first_part(consumer.majors[0])}"
    else:
        asks = f"the loader finds no {need.names[0]} for {need.file.name}"
    if route.absent:
        asks += f" (nor does it get {', '.join(route.absent)})"
    message = f"needs {consumer.wants}: {asks}"
    installs = list(router.installs.values())
    suited = [each for each in installs if consumer.accepts(each.major, each.version)]
    if suited and need.names != (UNVERSIONED,):
        message += f". There is {suited[0]}, but it does not look there"
        return Problem("out-of-reach", message, required)
    if releases := " and ".join(dict.fromkeys(each.release for each in installs)):
        message += f". What is installed is cuDNN {releases}"
    if not required:
        message += ". That matters only if it is to use the GPU"
    return Problem("cannot-load", message, required)


def _with_winner(route: Route, winner: Install, cause: str, router: Router) -> Iterator[Problem]:
    consumer = route.consumer
    for place, names in route.strangers.items():
        only_gaps = names == winner.gaps_filled_by(place.folder)
        how = "supplies, as the former was released without it" if only_gaps else "puts first"
        message = (
            f"gets the front library of {winner}, but {', '.join(names)} of "
            f"{router.install_at(place, winner.major)}, which {place.cause} {how}. "
            "Such a mix aborts, or fails in later calls"
        )
        yield Problem("mixed-libraries", message)
    for opener, part in route.lost[:1]:
        message = (
            f"gets {winner}, whose sub-libraries cannot find each other: {opener} has no search "
            f"path that leads to {part}, and a program's RUNPATH does not serve its libraries. "
            "It aborts if that part is the first to be called"
        )
        yield Problem("cannot-load", message)
    lacking = ", ".join(route.lacking)
    if route.meant and route.meant.version != winner.version:
        yield _shadowed(route, route.meant, winner, cause)
    elif lacking:
        yield Problem(
            "cannot-load", f"needs {lacking}, which {winner} lacks: it will exit with 127"
        )
    elif not route.suits:
        yield Problem("wrong-release", f"needs {consumer.wants}, but gets {winner}")
    if consumer.cuda and winner.cuda and consumer.cuda != winner.cuda:
        message = (
            f"is built for CUDA {consumer.cuda}, but gets {winner}, which is built for CUDA "
            f"{winner.cuda}. The process will hold the libraries of both"
        )
        yield Problem("wrong-release", message, fatal=False, mendable=False)


def _shadowed(route: Route, meant: Install, winner: Install, cause: str) -> Problem:
    # Unless something says otherwise, it was built on the release that it is meant to get.
    known = bool(route.consumer.built_on[1:])
    compatible = route.suits and (known or (winner.version or ())[:2] >= (meant.version or ())[:2])
    message = f"is meant to get {meant}, but silently gets {winner}: {cause} puts it first"
    if route.lacking:
        message += (
            f". It will exit with 127 at {', '.join(route.lacking)}, which that release lacks"
        )
    elif not compatible:
        message += ". That release is older, and so is not compatible"
    return Problem("shadowed", message, fatal=not compatible)
