"""The tasks that work on anybody's tree or environment.

Each imports its check only when it runs, so that no other task waits for it.
"""

from collections.abc import Sequence
from pathlib import Path

from invoke.context import Context
from invoke.tasks import task

from cudnn_matrix.analysis.findings import Finding, as_text, errors
from cudnn_matrix.project.config import CONFIG, Project
from cudnn_matrix.report import findings
from cudnn_matrix.report.sarif import as_sarif
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, ProjectError

_PATH_HELP = "The root of a source tree or an install, a shared library, or a wheel."
_FORMAT_HELP = "text (the default), json or sarif."


def _check_format(format: str) -> None:
    if format not in ("text", "json", "sarif"):
        raise CannotRunError(f"--format takes sarif, text or json, not '{format}'")


def _existing(path: str, kind: str = "folder") -> Path:
    if not (path and (Path(path).is_dir() or Path(path).is_file())):
        raise CannotRunError(f"{path} is not a {'file' if Path(path).suffix else kind}")
    return Path(path)


def _conclude(found: Sequence[Finding], summary: str, format: str, path: Path) -> None:
    if format == "text":
        print(as_text(found, summary), flush=True)
    else:
        root = path if path.is_dir() else path.parent
        print(as_sarif(found, root) if format == "sarif" else findings.as_json(found), flush=True)
        say(summary)
    _fail_on_errors(found)


def _fail_on_errors(found: Sequence[Finding]) -> None:
    if count := errors(found):
        raise ProjectError(f"{count} {'finding' if count == 1 else 'findings'}")


@task(
    help={
        "path": _PATH_HELP,
        "since": "A git revision: report only what was added since.",
        "compile-commands": "A compile_commands.json, for the flags of public headers.",
        "format": _FORMAT_HELP,
    }
)
def hygiene(
    _: Context,
    path: str,
    since: str | None = None,
    compile_commands: str | None = None,
    format: str = "text",
) -> None:
    """Check that headers and built libraries force nothing unwanted on their users."""
    from cudnn_matrix.hygiene.run import check_built, check_hygiene

    _check_format(format)
    target = _existing(path)
    if target.is_dir():
        database = None if compile_commands is None else Path(compile_commands)
        result = check_hygiene(Project.at(target), database=database, since=since)
    elif since or compile_commands:
        raise CannotRunError(f"--since and --compile-commands need a folder, and {path} is a file")
    else:
        result = check_built(Project.around(Path.cwd()), target)
    _conclude(result.findings, result.summary(), format, target)


@task(
    iterable=["cudnn"],
    help={"path": _PATH_HELP, "cudnn": "A SPEC; repeatable.", "format": _FORMAT_HELP},
)
def scan(_: Context, path: str, cudnn: list[str], format: str = "text") -> None:
    """Say what will break on a release of cuDNN, before anything is built."""
    from cudnn_matrix.scan.api import read_api
    from cudnn_matrix.scan.run import scan as run_scan
    from cudnn_matrix.sdk.headers import headers_of

    _check_format(format)
    target = _existing(path)
    if not cudnn:
        raise CannotRunError("name a release, as in `scan PATH --cudnn 9.0`")
    provider = Provider(Project.around(target if (target / CONFIG).is_file() else Path.cwd()))
    apis = (read_api(headers_of(provider, spec)) for spec in cudnn)
    result = run_scan(target, list({api.version: api for api in apis}.values()))
    _conclude(result.findings, findings.scan_summary(result), format, target)


@task(
    iterable=["binary"],
    help={
        "python": "The interpreter whose environment to examine.",
        "binary": "A program or library that links cuDNN, to follow as well; repeatable.",
        "format": _FORMAT_HELP,
    },
)
def doctor(_: Context, binary: list[str], python: str | None = None, format: str = "text") -> None:
    """Find every cuDNN in reach, which one wins, and what is wrong with it."""
    from cudnn_matrix.doctor.run import diagnose
    from cudnn_matrix.report import diagnosis

    _check_format(format)
    result = diagnose(python, [_existing(each, "file") for each in binary])
    if format == "sarif":
        print(as_sarif(result.findings, Path.cwd()), flush=True)
    else:
        print((diagnosis.as_json if format == "json" else diagnosis.as_text)(result), flush=True)
    _fail_on_errors(result.findings)


TASKS = (hygiene, scan, doctor)
