"""Makes this tool's wheel from its installed files, since its source need not be at hand."""

import base64
import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

from cudnn_matrix.errors import CannotRunError

NAME = "cudnn-matrix"
_PACKAGE = Path(__file__).resolve().parents[1]
_WHEEL = f"Wheel-Version: 1.0\nGenerator: {NAME}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def installed() -> metadata.Distribution:
    try:
        return metadata.distribution(NAME)
    except metadata.PackageNotFoundError as error:
        raise CannotRunError(f"{NAME} is not installed: run `ci/dev invoke wheelhouse`") from error


def write_own_wheel(folder: Path) -> Path:
    tool = installed()
    stem = f"{_PACKAGE.name}-{tool.version}"
    files = {
        str(path.relative_to(_PACKAGE.parent)): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and path.parent.name != "__pycache__"
    }
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (tool.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()

    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
