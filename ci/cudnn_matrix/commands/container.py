"""The task that makes developer images. docs/containers.md is its manual."""

import sys
from pathlib import Path

from invoke.context import Context
from invoke.tasks import task

from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import CannotRunError


@task(
    iterable=["cudnn"],
    auto_shortflags=False,
    help={
        "cudnn": "A lane or a version.",
        "base": "The Debian or Ubuntu image to start from. By default, that in ci/Dockerfile.",
        "engine": "docker, podman or buildah. By default, the first that can run.",
        "test": "Run the lane's Nox session inside, with no network. It gets what follows `--`.",
        "shell": "Open a shell inside, with the checkout mounted, and the GPU if there is one.",
    },
)
def container(
    _: Context,
    cudnn: list[str],
    base: str | None = None,
    engine: str | None = None,
    test: bool = False,
    shell: bool = False,
) -> None:
    """Build a lane's developer image: container --cudnn SPEC [--test | --shell]"""
    from cudnn_matrix.container.image import build_image

    arguments = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if len(cudnn) != 1:
        raise CannotRunError("an image holds one cuDNN: give one --cudnn SPEC")
    if test and shell:
        raise CannotRunError("give --test or --shell, not both")
    if arguments and not test:
        raise CannotRunError("what follows `--` goes to the Nox session, and needs --test")
    image = build_image(Project.around(Path.cwd()), cudnn[0], base, engine)
    print(f"The image is {image.tag}", flush=True)
    if test:
        image.test(arguments)
    elif shell:
        image.shell()
