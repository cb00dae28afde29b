"""`cudnn-matrix scan`"""

from collections.abc import Sequence
from pathlib import Path

import click

from cudnn_matrix.commands import options
from cudnn_matrix.commands.parsing import Command
from cudnn_matrix.project.config import CONFIG, Project


@click.command(cls=Command)
@options.tree
@options.cudnn("A release to hold the code against.", "-c")
@options.findings_format
def scan(path: str, cudnn: Sequence[str], format: str) -> None:
    """Say what will break on a cuDNN, before anything is built.

    PATH is the root of a source tree or an install, a shared library, or a wheel.
    """
    from cudnn_matrix.commands import checks
    from cudnn_matrix.report.findings import scan_summary
    from cudnn_matrix.scan.api import read_api
    from cudnn_matrix.scan.run import scan as run_scan
    from cudnn_matrix.sdk.headers import headers_of
    from cudnn_matrix.sdk.provider import Provider

    target = checks.existing(path)
    if not cudnn:
        raise click.UsageError("name a release, as in `scan PATH --cudnn 9.0`")
    provider = Provider(Project.around(target if (target / CONFIG).is_file() else Path.cwd()))
    apis = (read_api(headers_of(provider, spec)) for spec in cudnn)
    result = run_scan(target, list({api.version: api for api in apis}.values()))
    checks.conclude(result.findings, scan_summary(result), format, target)
