"""The steps of ci/Dockerfile: python -m cudnn_matrix.container.fill project|sdk SPEC 0|1

The last argument says whether the image is for a GPU, which its build cannot see.
"""

import shutil
import sys
from pathlib import Path

from cudnn_matrix.project.config import CONFIG, CPU, FORMAT, Project
from cudnn_matrix.sdk.catalog import toolchain_cuda
from cudnn_matrix.sdk.lock import LOCK
from cudnn_matrix.sdk.model import Release
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, MatrixError

_PACKAGE = Path(__file__).parents[1]


def identify(provider: Provider, spec: str) -> tuple[str, Release]:
    """The name and the release of a SPEC that an image can hold."""
    if spec not in ("system", "pip", CPU):
        name, release = provider.identify(spec)
        if isinstance(release, Release):
            return name, release
    raise CannotRunError(
        f"an image fetches its own cuDNN: give a lane or a version such as 9.10.2, not '{spec}'"
    )


def _copy_fetcher(project: Project, folder: Path) -> None:
    """Makes a project of all that the step `sdk` reads, so that little else can invalidate it."""
    imported = (Path(getattr(each, "__file__", None) or "/") for each in list(sys.modules.values()))
    for file in {*imported, *_PACKAGE.glob("sdk/*.py")}:
        if file.is_relative_to(_PACKAGE):
            copy = folder / file.relative_to(_PACKAGE.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    lanes = [
        f'lanes."{name}" = {{ cudnn = "{lane.cudnn}", cuda = {lane.cuda} }}\n'
        for name, lane in project.matrix.lanes.items()
    ]
    (folder / CONFIG).parent.mkdir(exist_ok=True)
    (folder / CONFIG).write_text("".join([f"format = {FORMAT}\n", *lanes]))
    shutil.copyfile(project.root / LOCK, folder / LOCK)


def _fill(step: str, spec: str, gpu: bool) -> None:
    project = Project.at(Path.cwd())
    provider = Provider(project)
    _, release = identify(provider, spec)
    if step == "sdk":
        provider.sdk(spec).toolchain.verify()
        if gpu:
            provider.gpu_libraries(release.cuda)
        return
    _copy_fetcher(project, project.work_folder("fetcher"))
    # Only now, or the fetcher would take these modules too.
    from cudnn_matrix.wheelhouse.pack import lane_requirements, pack

    wanted = lane_requirements(project, toolchain_cuda(release.cuda) if gpu else None)
    pack(project, wanted, project.work_folder("wheelhouse"))


if __name__ == "__main__":
    try:
        _fill(sys.argv[1], sys.argv[2], sys.argv[3] == "1")
    except MatrixError as error:
        say(str(error))
        sys.exit(error.status)
