"""The files that a run leaves."""

import os
from pathlib import Path

import msgspec

from cudnn_matrix.release.results import FILE, Results
from cudnn_matrix.report.junit import junit
from cudnn_matrix.report.page import page
from cudnn_matrix.report.text import markdown
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import write_together

PAGE = "report.html"
_VIEWS = {"junit.xml": junit, "summary.md": markdown, PAGE: page}


def clear(folder: Path) -> None:
    """Before a run, so that one which is cut short leaves no earlier verdict standing."""
    nearest = next(each for each in [folder, *folder.parents] if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise CannotRunError(f"cannot write results to {folder}: {nearest} is no writable folder")
    for name in (FILE, *_VIEWS):
        (folder / name).unlink(missing_ok=True)


def write(results: Results, folder: Path) -> None:
    contents = {name: view(results).encode() for name, view in _VIEWS.items()}
    contents[FILE] = msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n"
    write_together({folder / name: content for name, content in contents.items()})
