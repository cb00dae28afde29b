"""Docker, Podman and Buildah: which of them can run here, and each one's command lines."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cudnn_matrix.system.errors import CannotRunError, did_you_mean
from cudnn_matrix.system.process import attempt, run

NAMES = ("docker", "podman", "buildah")
# All three exit with these when they could not start a command.
COULD_NOT_START = (125, 126, 127)


@dataclass(frozen=True)
class Job:
    """A command to run in an image."""

    image: str
    command: Sequence[str]
    user: str = "0:0"
    # From the path inside to the folder outside.
    mounts: dict[str, Path] = field(default_factory=dict)
    network: bool = False
    gpu: bool = False
    interactive: bool = False


@dataclass(frozen=True)
class Engine:
    name: str
    # Whether the engine runs without root, so that root inside is the caller outside.
    rootless: bool
    # Buildah's alone.
    isolation: str = ""

    def __str__(self) -> str:
        return f"{self.name} with {self.isolation} isolation" if self.isolation else self.name

    def build(self, arguments: Sequence[str | Path]) -> int:
        # The host's network reaches whatever mirror or proxy the user's settings name.
        own = ["--network=host"]
        if self.name != "docker":
            own += ["--layers", "--force-rm", "--pull=missing"]
        if self.isolation:
            own.append(f"--isolation={self.isolation}")
        command = [self.name, "build", *own, *arguments]
        return attempt(command, env={"DOCKER_BUILDKIT": "1"}, capture=False).returncode

    def run(self, job: Job) -> int:
        with self._container(job) as command:
            return attempt(command, capture=False).returncode

    def refusal(self, image: str) -> str | None:
        """Why it cannot run `image`. One may answer every question, and yet start no container."""
        if not shutil.which(self.name):
            return "it is not on PATH"
        try:
            with self._container(Job(image, ["true"])) as command:
                run(command)
        except CannotRunError as error:
            return " ".join(str(error).splitlines()[1:][-3:]) or str(error)
        return None

    @contextmanager
    def _container(self, job: Job) -> Iterator[list[str]]:
        """Yields the command that runs the job, and removes its container however that ends."""
        name = f"cudnn-matrix-{uuid.uuid4().hex[:12]}"
        try:
            yield self._buildah(job, name) if self.name == "buildah" else self._docker(job, name)
        finally:
            attempt([self.name, "rm", *([] if self.name == "buildah" else ["--force"]), name])

    def _docker(self, job: Job, name: str) -> list[str]:
        """Podman's command line is Docker's, but for the GPU and the user's identity."""
        podman = self.name == "podman"
        options = [f"--name={name}", "--rm", "--security-opt=label=disable", *self._options(job)]
        options += ["--interactive"] if job.interactive else []
        options += [] if job.network else ["--network=none"]
        options += ["--userns=keep-id"] if podman and self.rootless else []
        if job.gpu:
            options.append("--device=nvidia.com/gpu=all" if podman else "--gpus=all")
        return [self.name, "run", *options, job.image, *job.command]

    def _buildah(self, job: Job, name: str) -> list[str]:
        create = [f"--name={name}", "--pull=missing", "--security-opt=label=disable", job.image]
        run(["buildah", "from", *create])
        options = [f"--isolation={self.isolation}", *self._options(job)]
        options += ["--device=nvidia.com/gpu=all"] if job.gpu else []
        before: list[str] = []
        if not job.network and self.isolation == "chroot":
            # A chroot shares its caller's network, whatever Buildah is told.
            before = [*(["buildah", "unshare"] if self.rootless else []), "unshare", "--net"]
        elif not job.network:
            options.append("--network=none")
        return [*before, "buildah", "run", *options, name, "--", *job.command]

    def _options(self, job: Job) -> list[str]:
        # Without root, only Podman can give the caller an ordinary user's number inside.
        user = "0:0" if self.rootless and self.name != "podman" else job.user
        return [
            f"--user={user}",
            *(f"--volume={outside}:{inside}" for inside, outside in job.mounts.items()),
            *(["--tty"] if job.interactive and os.isatty(0) else []),
        ]


def find_engine(wanted: str | None, image: str) -> Engine:
    """The first engine that can run `image`."""
    if wanted is not None and wanted not in NAMES:
        hint = did_you_mean(wanted, NAMES)
        raise CannotRunError(f"--engine takes docker, podman or buildah, not '{wanted}'.{hint}")
    refusals = []
    for name in [wanted] if wanted else NAMES:
        for engine in _ways(name):
            if not (refusal := engine.refusal(image)):
                return engine
            refusals.append(f"  {engine}: {refusal}")
    raise CannotRunError("\n".join([f"no container engine can run {image}:", *refusals]))


def _ways(name: str) -> list[Engine]:
    rootless = os.geteuid() != 0
    if not shutil.which(name) or name == "podman":
        return [Engine(name, rootless)]
    if name == "docker":
        security = attempt([name, "info", "--format={{.SecurityOptions}}"]).stdout
        return [Engine(name, "rootless" in security)]
    chosen = os.environ.get("BUILDAH_ISOLATION")
    # A chroot needs no container runtime, and so works within other containers.
    ways = [chosen] if chosen else ["rootless" if rootless else "oci", "chroot"]
    return [Engine(name, rootless, each) for each in ways]
