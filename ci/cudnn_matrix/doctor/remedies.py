"""What mends a fault, chosen so that it harms no other consumer."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cudnn_matrix.doctor.environment import CUDNN_FOLDER
from cudnn_matrix.doctor.installs import WHEEL, Defect, Install, front_name
from cudnn_matrix.doctor.loader import LIBRARY_PATH, PRELOAD, Requester, preloads, real
from cudnn_matrix.doctor.needs import UNVERSIONED, Consumer, When, major_in
from cudnn_matrix.doctor.pins import (
    FIRST_CUDA_IN_WHEELS,
    accepted,
    common_pin,
    cuda_wheel,
    major_of,
)
from cudnn_matrix.doctor.plans import NoRemedyError, Plan
from cudnn_matrix.doctor.requirements import admits, numbers_in
from cudnn_matrix.doctor.routes import CUDA_LIBRARY, Route, Router
from cudnn_matrix.doctor.strings import strings_in


class Remedies:
    def __init__(self, router: Router, routes: Sequence[Route]) -> None:
        """`routes` are those of the consumers that any remedy must leave a cuDNN for."""
        self._router, self._environment, self._routes = router, router.environment, routes

    def for_route(self, route: Route) -> str:
        """Gives a consumer a cuDNN that it accepts, and the CUDA libraries that it links."""
        try:
            plan = self._by_variable(route) or self._by_wheel(route)
            self._add_cuda(plan, route)
        except NoRemedyError as error:
            return str(error)
        return plan.line(self._environment)

    def for_defect(self, install: Install, defect: Defect) -> str:
        try:
            plan = self._supply(install, defect.lacks) if defect.lacks else self._renew(install)
        except NoRemedyError as error:
            return str(error)
        return plan.line(self._environment)

    def _by_variable(self, route: Route) -> Plan | None:
        """Tries each sound install first on the library path, in the model of the loader."""
        if self._router.unmet_pin(route):
            return None
        if route.gets_cudnn and route.absent:
            return Plan()
        variables, loader = {}, self._router.loader
        if PRELOAD in (each.cause for each in (route.place, *route.strangers) if each):
            variables[PRELOAD] = ":".join(e for e in preloads() if "libcudnn" not in Path(e).name)
            loaded = {name: place for name, place in loader.loaded.items() if "cudnn" not in name}
            loader = replace(loader, loaded=loaded)
        consumers = [route.consumer, *(each.consumer for each in self._routes if each.works)]
        for install in filter(None, [route.meant, *self._router.installs.values()]):
            if install.defects or (route.works and install is route.winner):
                continue
            # No order of folders keeps out a part that the release asks for, but never had.
            kept = [each for each in loader.library_path if not install.gaps_filled_by(each.folder)]
            trial = replace(loader, library_path=kept).with_first([install.folder])
            if all(self._router.follow(each, trial).gets_cudnn for each in consumers):
                if kept != loader.library_path:
                    variables[LIBRARY_PATH] = ":".join(str(each.folder) for each in kept)
                return Plan(variables=variables, folders=[install.folder])
        for place in route.strangers:
            if route.winner and route.winner.gaps_filled_by(place.folder):
                raise NoRemedyError(f"uninstall the cuDNN in {place.folder}")
        return None

    def _by_wheel(self, route: Route) -> Plan:
        consumer, package = route.consumer, route.consumer.package
        major = max(consumer.majors, default=9)
        if package and package.installer == "conda":
            raise NoRemedyError(
                shlex.join(["conda", "install", f"cudnn{accepted(consumer, major)}"])
            )
        rpath = [*Requester.of(route.need.file).rpath, *route.need.inherited]
        if route.winner and route.winner.origin != WHEEL and route.place in rpath:
            raise NoRemedyError(f"replace {route.winner}: no variable overrides an RPATH to it")
        plan = self._install_wheel(major, None, [consumer])
        if package and consumer.pin and consumer.pin.extra and not self._environment.cudnn_wheels:
            # The extra brings the rest of CUDA as well.
            plan.install.insert(0, f"{package.name}[{consumer.pin.extra}]=={package.version}")
        folder, front = self._site(consumer) / CUDNN_FOLDER, front_name(major)
        if route.need.names == (UNVERSIONED,):
            plan.links[folder / UNVERSIONED] = folder / front
        path = [each.folder for each in self._router.loader.library_path]
        rival = any(each != real(folder) and (each / front).exists() for each in path)
        if rival or not self._looks_in(route, folder):
            plan.folders.append(folder)
        return plan

    def _renew(self, install: Install) -> Plan:
        if install.origin == "conda":
            raise NoRemedyError("conda install --force-reinstall cudnn")
        if install.origin != WHEEL:
            raise NoRemedyError("remove this folder's cuDNN, and install one release whole")
        if not install.folder.match("torch/lib") or "torch" not in self._environment.packages:
            return self._install_wheel(install.major, install.cuda, [])
        return Plan(reinstall=[self._environment.packages["torch"]])

    def _install_wheel(self, major: int, cuda: int | None, asking: list[Consumer]) -> Plan:
        """Leaves one whole wheel of that major, which suits all who depend on the wheel."""
        users = [
            each.consumer
            for each in self._routes
            if each.consumer.package
            if each.consumer.binding_pin or not each.winner or each.winner.origin == WHEEL
        ]
        wheels = self._environment.cudnn_wheels
        alike = [each for each in wheels if major_of(each) == major]
        cuda = cuda or next((numbers_in(each.name)[0] for each in alike), None)
        pin = common_pin(major, cuda, list(dict.fromkeys([*asking, *users])), wheels)
        rivals = [each for each in alike if each.name != pin.wheel]
        own, install = self._environment.packages.get(pin.wheel), self._router.wheel(major)
        if not (own and admits(pin.versions, own.version)):
            return Plan(uninstall=rivals, install=[str(pin)])
        whole = install and not install.defects and install.version == numbers_in(own.version)[:3]
        sound = whole and not rivals
        return Plan() if sound else Plan(uninstall=rivals, reinstall=[own])

    def _add_cuda(self, plan: Plan, route: Route) -> None:
        cuda, names = route.consumer.cuda or 0, list(route.absent)
        if plan.folders:
            # One that misses cuDNN's wheel misses that of the cuBLAS which it opens, too.
            need, loader = route.need, self._router.loader
            opened = strings_in(need.file, rb"libcublas\.so\.%d" % cuda)
            names += [
                n for n in opened if not loader.find(n, Requester.of(need.file), need.inherited)
            ]
        folders = {file.name: file.parent for file in reversed(self._environment.cuda_libraries)}
        for name in names:
            if name not in folders:
                if cuda < FIRST_CUDA_IN_WHEELS:
                    raise NoRemedyError(f"install the CUDA toolkit that has {name}, and its cuDNN")
                wheel, folder = cuda_wheel(name, cuda)
                folders[name] = self._site(route.consumer) / folder
                plan.install.append(wheel)
            if not self._looks_in(route, folders[name]):
                plan.folders.append(folders[name])

    def _supply(self, install: Install, name: str) -> Plan:
        """A library that cuDNN's own parts want. They search their own folder."""
        loader = self._router.loader
        known = [
            *self._environment.cuda_libraries,
            *(
                file
                for each in loader.library_path
                for file in sorted(each.folder.glob("lib*.so*"))
            ),
            *(place.folder / each for each, place in loader.cached.items()),
        ]
        found = next((each for each in known if f"{each.name}.".startswith(f"{name}.")), None)
        cuda = install.cuda or (major_in(name) if "cublas" in name else None) or 0
        plan = Plan()
        if not found and CUDA_LIBRARY.fullmatch(name) and cuda >= FIRST_CUDA_IN_WHEELS:
            wheel, folder = cuda_wheel(name, cuda)
            plan.install.append(wheel)
            # Every NVRTC of CUDA 11 from 11.2 on has that version in its name.
            whole = name if major_in(name) else f"{name}.{'11.2' if cuda == 11 else cuda}"
            found = self._site(None) / folder / whole
        if not found:
            raise NoRemedyError(f"install the system's package that holds {name}")
        if found.name != name:
            plan.links[install.folder / name] = found
        elif install.origin != WHEEL or not plan.install:
            plan.folders.append(found.parent)
        return plan

    def _looks_in(self, route: Route, folder: Path) -> bool:
        """Whether it would find a wheel's folder by itself."""
        user, preload = Requester.of(route.need.file), route.consumer.preload
        opens = preload and preload.of_wheels and preload.when is not When.ON_REQUEST
        own = [*user.rpath, *user.runpath, *route.need.inherited, *self._router.loader.library_path]
        return bool(opens and not route.need.vendored) or any(p.folder == real(folder) for p in own)

    def _site(self, consumer: Consumer | None) -> Path:
        """Where pip will put a wheel."""
        packages = [*self._environment.cudnn_wheels, consumer.package if consumer else None]
        return next((each.site for each in packages if each), self._environment.purelib)
