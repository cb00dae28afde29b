"""`cudnn-matrix hygiene`"""

from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import PATH, Command
from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import CannotRunError


@click.command(cls=Command)
@options.tree
@click.option(
    "--since",
    "-s",
    metavar="REVISION",
    help="Report only what was added since this revision of git.",
)
@click.option(
    "--compile-commands",
    "-c",
    type=PATH,
    metavar="FILE",
    help="A compile_commands.json, for the flags of public headers.",
)
@options.findings_format
def hygiene(path: str, since: str | None, compile_commands: Path | None, format: str) -> None:
    """Check what headers and libraries force on their users.

    PATH is the root of a source tree or an install, a shared library, or a wheel.
    """
    from cudnn_matrix.commands import checks
    from cudnn_matrix.hygiene.run import check_built, check_hygiene

    target = checks.existing(path)
    if target.is_dir():
        result = check_hygiene(Project.at(target), database=compile_commands, since=since)
    elif since or compile_commands:
        raise CannotRunError(f"--since and --compile-commands need a folder, and {path} is a file")
    else:
        result = check_built(Project.around(Path.cwd()), target)
    checks.conclude(result.findings, result.summary(), format, target)
