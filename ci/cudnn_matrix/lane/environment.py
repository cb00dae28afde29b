"""Python environments: shared ones for what is required, and thin ones for each wheel."""

import shutil
import sys
import sysconfig
import venv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.provider import Sdk
from cudnn_matrix.system.console import exclusive, say
from cudnn_matrix.system.process import PIP, prepended, run, tools_folder
from cudnn_matrix.system.stamp import Stamp


@dataclass(frozen=True)
class Environment:
    python: Path
    # What a command needs in its environment to run in this one.
    variables: dict[str, str] = field(default_factory=dict)
    # What the user should know of it.
    notes: tuple[str, ...] = ()
    # The folders of CUDA's libraries among its packages, for which no stub may stand in.
    cuda_dirs: tuple[Path, ...] = ()


def site_packages(prefix: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))


def _create(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)


def calling_environment() -> Environment:
    return Environment(Path(sys.executable), prepended("PATH", [tools_folder()]))


def virtual_environment(*prefixes: Path) -> Environment:
    """The first prefix's interpreter, with the programs of them all."""
    bins = [prefix / "bin" for prefix in prefixes]
    variables = {"PYTHONPATH": "", **prepended("PATH", [*bins, tools_folder()])}
    return Environment(bins[0] / "python", variables)


@dataclass(frozen=True)
class Environments:
    """Makes a project's environments. Unless `isolated`, the calling one stands for them all."""

    project: Project
    isolated: bool

    def shared(self, name: str, requires: Sequence[str], bare: Sequence[str] = ()) -> Environment:
        """An environment with `requires`, and with `bare` less their dependencies."""
        if not self.isolated:
            return calling_environment()
        folder = self.project.work_folder("envs", name)
        environment = virtual_environment(folder)
        pins = [self.project.root / each for each in [self.project.matrix.constraints] if each]
        inputs = (folder, sys.base_prefix, requires, bare, [each.read_bytes() for each in pins])
        stamp = Stamp(folder / "stamp", *inputs)
        with exclusive(folder):
            if not (stamp.is_current() and environment.python.exists()):
                if requires or bare:
                    say(f"installing {', '.join([*requires, *bare])} in {folder}")
                _create(folder)
                constraints = [f"--constraint={each.as_uri()}" for each in pins]
                if requires:
                    _install(environment, *constraints, *requires)
                if bare:
                    _install(environment, *constraints, "--no-deps", *bare)
                stamp.write()
        return environment

    def with_wheel(self, base: Environment, wheel: Path, folder: Path) -> Environment:
        """An environment in `folder` that holds only `wheel`, and sees all of `base`."""
        alone: list[str | Path] = ["--no-index", "--no-deps", "--ignore-installed", wheel]
        if not self.isolated:
            shutil.rmtree(folder, ignore_errors=True)
            run([*PIP, "install", "--no-compile", f"--target={folder}", *alone])
            return Environment(base.python, base.variables | prepended("PYTHONPATH", [folder]))
        prefix = base.python.parent.parent
        environment = virtual_environment(folder, prefix)
        _create(folder)
        _install(environment, *alone)
        # CuPy looks for NVIDIA's wheels under site.PREFIXES, not along sys.path.
        (site_packages(folder) / "base.pth").write_text(
            f"import site; site.PREFIXES.append({str(prefix)!a}); "
            f"site.addsitedir({str(site_packages(prefix))!a})\n"
        )
        return environment


def tests_require(project: Project, sdk: Sdk | None) -> list[str]:
    settings = project.matrix.test
    cuda = str(sdk.toolchain.version[0]) if sdk else ""
    on_gpu = settings.gpu_requires if sdk and sdk.gpu else ()
    return [*settings.requires, *(each.replace("{cuda}", cuda) for each in on_gpu)]


def _install(environment: Environment, *arguments: str | Path) -> None:
    pip = [*PIP, f"--python={environment.python}", "install", "--no-compile"]
    run([*pip, *arguments], env={"PYTHONPATH": ""})
