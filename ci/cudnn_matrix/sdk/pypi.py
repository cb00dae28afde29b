"""Wheels, through pip, so that every index setting of the user's applies."""

import json
import os
import re
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cudnn_matrix.sdk.model import Package, Release, parse_version
from cudnn_matrix.system.console import OnProgress
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import PIP, attempt, run

CUDA_MAJORS = (11, 12, 13)
_ONE_WHEEL = ("--no-deps", "--only-binary=:all:", "--no-cache-dir")


def cudnn_wheel(cuda: int, version: str) -> Package:
    return Package("pypi", f"nvidia-cudnn-cu{cuda}", version)


def cudnn_releases() -> dict[Release, list[Package]]:
    def ask(cuda: int) -> subprocess.CompletedProcess[str]:
        name = cudnn_wheel(cuda, "").name
        return attempt([*PIP, "index", "versions", "--json", "--retries=1", name])

    with ThreadPoolExecutor() as pool:
        answers = dict(zip(CUDA_MAJORS, pool.map(ask, CUDA_MAJORS), strict=True))
    if all(answer.returncode for answer in answers.values()):
        raise CannotRunError(f"pip's index lists no cuDNN:\n{answers[12].stderr.rstrip()}")
    return {
        Release(version, cuda): [cudnn_wheel(cuda, text)]
        for cuda, answer in answers.items()
        if not answer.returncode
        for text in json.loads(answer.stdout)["versions"]
        if (version := parse_version(text))
    }


def _choice(requirement: str, *options: str) -> Any:
    dry_run = ["install", "--dry-run", "--ignore-installed", "--quiet", "--report=-"]
    (chosen,) = json.loads(run([*PIP, *dry_run, *_ONE_WHEEL, *options, requirement]))["install"]
    return chosen


def address(package: Package) -> str:
    """Where pip would download a wheel from. With fast-deps it does not do so to find out."""
    chosen = _choice(f"{package.name}=={package.version}", "--use-feature=fast-deps")
    return str(chosen["download_info"]["url"])


def pin(requirement: str) -> Package:
    """The wheel that pip would choose, with its sha256."""
    chosen = _choice(requirement)
    sha256 = chosen["download_info"]["archive_info"]["hashes"]["sha256"]
    return Package("pypi", chosen["metadata"]["name"], chosen["metadata"]["version"], sha256=sha256)


def download(package: Package, folder: Path, on_progress: OnProgress) -> Path:
    """Downloads into an empty folder. pip checks the hash that the index gives."""
    requirement = f"{package.name}=={package.version}"
    command = [*PIP, "download", *_ONE_WHEEL, "--progress-bar=raw", f"--dest={folder}", requirement]
    output = []
    # With pip's temporary files in the store too, a kill leaves nothing elsewhere.
    with subprocess.Popen(
        command,
        env={**os.environ, "TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as pip:
        for line in pip.stdout or ():
            if progress := re.fullmatch(r"Progress (\d+) of (\d+)\s*", line):
                on_progress(int(progress[1]), int(progress[2]))
            else:
                output.append(line)
    if pip.returncode:
        raise CannotRunError(f"pip could not download {requirement}:\n{_cause(output)}")
    return next(folder.glob("*.whl"))


def _cause(output: list[str]) -> str:
    """pip's last words. It answers a full disk with a traceback, whose last line is enough."""
    lines = [line.rstrip() for line in output if line.strip()]
    return lines[-1] if "Traceback (most recent call last):" in lines else "\n".join(lines[-8:])


def unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as wheel:
        wheel.extractall(folder)
    # The wheels of cuDNN 8.6 open NVRTC by a name that no wheel can hold, since it is a link.
    for library in folder.glob("nvidia/*/lib/libnvrtc.so.*"):
        if not library.with_name("libnvrtc.so").exists():
            library.with_name("libnvrtc.so").symlink_to(library.name)
