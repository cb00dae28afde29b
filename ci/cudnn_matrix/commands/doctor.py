"""`cudnn-matrix doctor`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import Command


@click.command(cls=Command)
@click.option(
    "--python",
    "-p",
    type=click.Path(readable=False),
    help="The interpreter whose environment to examine.",
)
@click.option(
    "--binary",
    "-b",
    type=click.Path(readable=False),
    multiple=True,
    help="A program or library that links cuDNN, to follow as well. Repeatable.",
)
@options.findings_format
def doctor(python: str | None, binary: Sequence[str], format: str) -> None:
    """Say which cuDNN each package gets, and how to mend what fails."""
    from cudnn_matrix.commands import checks
    from cudnn_matrix.doctor.run import diagnose
    from cudnn_matrix.report import diagnosis
    from cudnn_matrix.report.sarif import as_sarif

    result = diagnose(python, [checks.existing(each, "file") for each in binary])
    if format == "sarif":
        print(as_sarif(result.findings, Path.cwd()), flush=True)
    else:
        print((diagnosis.as_json if format == "json" else diagnosis.as_text)(result), flush=True)
    checks.fail_on_errors(result.findings)
