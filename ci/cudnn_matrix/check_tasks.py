"""The tasks that work on anybody's tree or environment."""

from pathlib import Path

from invoke.context import Context
from invoke.tasks import task

from cudnn_matrix.checks.hygiene import check_hygiene, require_clean
from cudnn_matrix.config import Project
from cudnn_matrix.errors import CannotRunError
from cudnn_matrix.report import findings


@task(help={"path": "The root of a source tree.", "format": "text (the default) or json."})
def hygiene(_: Context, path: str, format: str = "text") -> None:
    """Check that no header reaches a forbidden library, and that public ones stand alone."""
    views = {"text": findings.hygiene, "json": findings.hygiene_json}
    if format not in views:
        raise CannotRunError(f"--format takes text or json, not '{format}'")
    if not Path(path).is_dir():
        raise CannotRunError(f"{path} is not a folder")
    result = check_hygiene(Project.at(Path(path)))
    print(views[format](result))
    require_clean(result)


TASKS = (hygiene,)
