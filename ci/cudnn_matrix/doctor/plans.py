"""The steps of a remedy, as one line to paste into a shell."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cudnn_matrix.doctor.environment import Environment, Package
from cudnn_matrix.doctor.loader import LIBRARY_PATH


class NoRemedyError(Exception):
    """No change of wheels or variables helps. The message says what is left to do."""


@dataclass
class Plan:
    """Its steps are taken in this order."""

    uninstall: list[Package] = field(default_factory=list)
    reinstall: list[Package] = field(default_factory=list)
    install: list[str] = field(default_factory=list)
    # Each link, with its target.
    links: dict[Path, Path] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    # To be put first on the library path.
    folders: list[Path] = field(default_factory=list)

    def line(self, environment: Environment) -> str:
        return " && ".join(self._commands(environment))

    def _commands(self, environment: Environment) -> Iterator[str]:
        if self.uninstall:
            yield _pip(environment, "uninstall", *(each.name for each in self.uninstall))
        if self.reinstall:
            same = (f"{each.name}=={each.version}" for each in self.reinstall)
            yield _pip(environment, "install", "--force-reinstall", "--no-deps", *same)
        if self.install:
            yield _pip(environment, "install", *dict.fromkeys(self.install))
        for link, target in self.links.items():
            yield shlex.join(["ln", "-sf", str(target), str(link)])
        for name, value in self.variables.items():
            yield f"export {name}={shlex.quote(value)}" if value else f"unset {name}"
        if self.folders:
            first = shlex.quote(":".join(map(str, dict.fromkeys(self.folders))))
            # An empty entry would put the working folder on the path.
            yield f"export {LIBRARY_PATH}={first}${{{LIBRARY_PATH}:+:${LIBRARY_PATH}}}"


def _pip(environment: Environment, verb: str, *arguments: str) -> str:
    """The installer that the environment was filled with, aimed at it."""
    python, packages = environment.python, environment.packages
    if "pip" not in packages and any(each.installer == "uv" for each in packages.values()):
        return shlex.join(["uv", "pip", verb, "--python", python, *arguments])
    pip = [python, "-m", "pip"] if "pip" in packages else ["pip", "--python", python]
    return shlex.join([*pip, verb, *(["-y"] if verb == "uninstall" else []), *arguments])
