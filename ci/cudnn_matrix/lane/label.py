"""Writes a lane into its wheel: a local version, and an extra that installs NVIDIA's wheels."""

import re
import sys
import tempfile
from pathlib import Path

from cudnn_matrix.sdk.model import Version, dotted
from cudnn_matrix.sdk.provider import Sdk
from cudnn_matrix.system.process import run

EXTRA = "cudnn"
_FIRST_CUDNN_WHEEL: Version = (8, 5)
_WHEEL = (sys.executable, "-m", "wheel")


def labelled(wheel: Path, sdk: Sdk | None) -> Path:
    """Replaces `wheel` with one such as NAME-1.0+cudnn9.0.0.cu12 or NAME-1.0+cpu."""
    label, requires = "cpu", []
    if sdk:
        cuda = sdk.toolchain.version[0]
        label = f"cudnn{dotted(sdk.cudnn.version)}.cu{cuda}"
        requires = nvidia_wheels(sdk.cudnn.version, sdk.cudnn.cuda_major() or cuda)
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        run([*_WHEEL, "unpack", wheel, "--dest", scratch])
        (tree,) = Path(scratch).iterdir()
        suffix = f".{label}" if "+" in tree.name else f"+{label}"
        metadata = tree / f"{tree.name}.dist-info" / "METADATA"
        metadata.write_bytes(_amended(metadata.read_bytes().decode(), suffix, requires).encode())
        for folder in (metadata.parent, tree / f"{tree.name}.data"):
            if folder.exists():
                folder.rename(tree / f"{tree.name}{suffix}{folder.suffix}")
        wheel.unlink()
        run([*_WHEEL, "pack", tree, "--dest-dir", wheel.parent])
    return next(wheel.parent.glob("*.whl"))


def nvidia_wheels(cudnn: Version, cuda: int) -> list[str]:
    """That release, with the cuBLAS and NVRTC that it opens. None if NVIDIA made no wheel."""
    if cudnn < _FIRST_CUDNN_WHEEL:
        return []
    # From CUDA 13 on, only cuDNN keeps the major in its name.
    ending = f"-cu{cuda}" if cuda < 13 else f"=={cuda}.*"
    own = f"nvidia-cudnn-cu{cuda}=={dotted(cudnn)}.*"
    return [own, f"nvidia-cublas{ending}", f"nvidia-cuda-nvrtc{ending}"]


def _amended(metadata: str, suffix: str, requires: list[str]) -> str:
    """An extra of the project's own by that name is left as it is."""
    fields = []
    if requires and f"\nProvides-Extra: {EXTRA}\n" not in metadata:
        fields = [f"Provides-Extra: {EXTRA}"]
        fields += [f'Requires-Dist: {each}; extra == "{EXTRA}"' for each in requires]
    return re.sub(
        r"(?m)^Version: \S+", lambda line: "\n".join([line[0] + suffix, *fields]), metadata, count=1
    )
