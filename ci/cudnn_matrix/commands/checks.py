"""What hygiene, scan and doctor do alike: take a path, and show their findings."""

from collections.abc import Sequence
from pathlib import Path

from cudnn_matrix.analysis.findings import Finding, as_text, errors
from cudnn_matrix.report.findings import as_json
from cudnn_matrix.report.sarif import as_sarif
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, ProjectError


def existing(path: str, kind: str = "folder") -> Path:
    if not (path and (Path(path).is_dir() or Path(path).is_file())):
        raise CannotRunError(f"{path} is not a {'file' if Path(path).suffix else kind}")
    return Path(path)


def conclude(found: Sequence[Finding], summary: str, format: str, path: Path) -> None:
    if format == "text":
        print(as_text(found, summary), flush=True)
    else:
        root = path if path.is_dir() else path.parent
        print(as_sarif(found, root) if format == "sarif" else as_json(found), flush=True)
        say(summary)
    fail_on_errors(found)


def fail_on_errors(found: Sequence[Finding]) -> None:
    if count := errors(found):
        raise ProjectError(f"{count} {'finding' if count == 1 else 'findings'}")
