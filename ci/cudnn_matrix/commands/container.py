"""`cudnn-matrix container`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import SPEC, CommandWithWords
from cudnn_matrix.project.config import Project


@click.command(cls=CommandWithWords, options_metavar="[OPTIONS] [-- ARGUMENT...]")
@click.option("--cudnn", type=SPEC, multiple=True, help="A lane or a version.")
@click.option(
    "--base",
    metavar="IMAGE",
    help="The Debian or Ubuntu image to start from.",
    show_default="that in ci/Dockerfile",
)
@click.option(
    "--engine",
    metavar="NAME",
    help="docker, podman or buildah.",
    show_default="the first that can run",
)
@options.flag(
    "--test", "Run the lane's Nox session inside, with no network. It gets what follows `--`."
)
@options.flag(
    "--shell", "Open a shell inside, with the checkout mounted, and the GPU if there is one."
)
def container(
    cudnn: Sequence[str],
    base: str | None,
    engine: str | None,
    test: bool,
    shell: bool,
    words: list[str],
) -> None:
    """Build a lane's developer image."""
    from cudnn_matrix.container.image import build_image

    if len(cudnn) != 1:
        raise click.UsageError("an image holds one cuDNN: give one --cudnn SPEC")
    if test and shell:
        raise click.UsageError("give --test or --shell, not both")
    if words and not test:
        raise click.UsageError("what follows `--` goes to the Nox session, and needs --test")
    image = build_image(Project.around(Path.cwd()), cudnn[0], base, engine)
    print(f"The image is {image.tag}", flush=True)
    if test:
        image.test(words)
    elif shell:
        image.shell()
