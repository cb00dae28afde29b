"""Makes this tool's wheel from its installed files, since its source need not be at hand."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import run

NAME = "cudnn-matrix"
_PACKAGE = Path(__file__).resolve().parents[1]
_WHEEL = f"Wheel-Version: 1.0\nGenerator: {NAME}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def installed() -> metadata.Distribution:
    try:
        return metadata.distribution(NAME)
    except metadata.PackageNotFoundError as error:
        raise CannotRunError(f"{NAME} is not installed: run `ci/dev invoke wheelhouse`") from error


def write_own_wheel(folder: Path) -> Path:
    """Into a folder that holds no wheel."""
    tool, tree = installed(), folder / "tree"
    shutil.copytree(_PACKAGE, tree / _PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    info = tree / f"{_PACKAGE.name}-{tool.version}.dist-info"
    info.mkdir()
    (info / "WHEEL").write_text(_WHEEL)
    for name in ("METADATA", "entry_points.txt"):
        (info / name).write_text(tool.read_text(name) or "", encoding="utf-8")
    run([sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", folder])
    return next(folder.glob("*.whl"))
