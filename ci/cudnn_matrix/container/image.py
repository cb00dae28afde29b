"""A lane's image: building it, and running its Nox session or a shell on the checkout."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.container import index_settings
from cudnn_matrix.container.engines import COULD_NOT_START, Engine, Job, find_engine
from cudnn_matrix.container.fill import identify
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.gpu import find_gpu
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, ProjectError

DOCKERFILE = Path("ci/Dockerfile")
WORKSPACE = "/workspace"

# A user's number and a group's.
Owner = tuple[int, int]
_ORDINARY: Owner = (1000, 1000)


@dataclass(frozen=True)
class Image:
    project: Project
    engine: Engine
    tag: str
    lane: str
    session: Sequence[str]
    gpu: bool

    def test(self, arguments: Sequence[str]) -> None:
        words = [*self.session, *arguments]
        say(f"running nox -s {self.session[0]} in {self.tag}, with no network")
        status = self._run(["nox", "-s", words[0], "--", *words[1:]], shell=False)
        if status in COULD_NOT_START:
            raise CannotRunError(f"{self.engine} could not start Nox; the cause is above")
        if status:
            raise ProjectError(f"nox -s {self.session[0]} failed in {self.tag}")

    def shell(self) -> None:
        # Any other status may be that of the user's last command.
        if self._run(["bash"], shell=True) == COULD_NOT_START[0]:
            raise CannotRunError(f"{self.engine} could not start a shell; the cause is above")

    def _run(self, command: Sequence[str], shell: bool) -> int:
        # Its own build folder, since the host's holds environments and paths of the host.
        build = self.project.work_folder("containers", self.lane)
        build.mkdir(parents=True, exist_ok=True)
        mounts = {WORKSPACE: self.project.root, f"{WORKSPACE}/build": build}
        user = "{}:{}".format(*_user(self.project))
        job = Job(self.tag, command, user, mounts, network=shell, gpu=self.gpu, interactive=shell)
        with _lent(self.project, build):
            return self.engine.run(job)


def build_image(project: Project, spec: str, base: str | None, engine_name: str | None) -> Image:
    dockerfile = project.root / DOCKERFILE
    if not dockerfile.is_file():
        raise CannotRunError(f"there is no {DOCKERFILE} in {project.root}")
    if ":" in str(project.root):
        raise CannotRunError(f"a folder with a colon in its path cannot be mounted: {project.root}")
    provider = Provider(project)
    lane, release = identify(provider, spec)
    if lane in provider.lanes:
        spec, session = lane, [f"build-{lane}"]
    else:
        spec = dotted(release.version)
        session = ["build", "--cudnn", spec]
    base = _default_base(dockerfile) if base is None else base
    if not re.fullmatch(r"\w\S*", base):
        raise CannotRunError(f"--base takes the name of an image, not '{base}'")
    engine = find_engine(engine_name, base)

    name = "-".join([*re.findall(r"[a-z0-9]+", project.root.name.lower()), "dev"])
    image = Image(project, engine, f"localhost/{name}:{lane}", lane, session, bool(find_gpu()))
    uid, gid = _user(project)
    values = {"BASE": base, "CUDNN": spec, "GPU": int(image.gpu), "UID": uid, "GID": gid}
    options = [f"--file={dockerfile}", f"--tag={image.tag}"]
    options += [f"--build-arg={key}={value}" for key, value in values.items()]
    say(f"building {image.tag} from {base}, by {engine}")
    with tempfile.NamedTemporaryFile() as secret:
        secret.write(index_settings.archive())
        secret.flush()
        if engine.build([*options, f"--secret=id=index-settings,src={secret.name}", project.root]):
            raise CannotRunError(f"{engine} could not build {image.tag}; the cause is above")
    return image


def _default_base(dockerfile: Path) -> str:
    if found := re.search(r"^ARG BASE=(\S+)", dockerfile.read_text(), re.M):
        return found[1]
    raise CannotRunError(f"{dockerfile} has no line `ARG BASE=IMAGE`: give --base")


def _developer(project: Project) -> Owner:
    """The caller; or for root, as under sudo, the owner of the checkout."""
    if os.geteuid():
        return os.geteuid(), os.getegid()
    status = project.root.stat()
    return status.st_uid, status.st_gid


def _user(project: Project) -> Owner:
    """Who runs inside: the developer, unless that is root."""
    developer = _developer(project)
    return developer if developer[0] else _ORDINARY


@contextmanager
def _lent(project: Project, build: Path) -> Iterator[None]:
    """Root lends the build folder to the user inside, and then gives it to the developer."""
    if os.geteuid():
        yield
        return
    _give(build, _user(project))
    try:
        yield
    finally:
        _give(build, _developer(project))
        for made in (build.parent, project.work_folder(), project.work_folder("CACHEDIR.TAG")):
            os.lchown(made, *_developer(project))


def _give(folder: Path, owner: Owner) -> None:
    os.lchown(folder, *owner)
    for _, folders, files, descriptor in os.fwalk(folder):
        for name in (*folders, *files):
            os.chown(name, *owner, dir_fd=descriptor, follow_symlinks=False)
