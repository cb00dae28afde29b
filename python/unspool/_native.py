"""Loads the compiled module, and tells it where this environment keeps NVIDIA's libraries."""

import os
import sys

from unspool import _core as core

__all__ = ["core"]

_WHEELS = ("cudnn", "cublas", "cuda_nvrtc", "cu13")

for _folder in (
    *(os.path.join(entry, "nvidia", wheel, "lib") for entry in sys.path for wheel in _WHEELS),
    os.path.join(sys.prefix, "lib"),  # A conda environment.
):
    if os.path.isdir(_folder):
        core.add_library_folder(os.path.abspath(_folder))
