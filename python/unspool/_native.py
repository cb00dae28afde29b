"""Loads the compiled module, and tells it where this environment keeps cuDNN."""

import os
import sys

# The compiled module links against the OpenBLAS that this import maps.
import scipy_openblas32  # type: ignore[import-untyped, import-not-found, unused-ignore]  # noqa: F401

from unspool import _core as core

__all__ = ["core"]

for _folder in (
    *(os.path.join(entry, "nvidia", "cudnn", "lib") for entry in sys.path),
    os.path.join(sys.prefix, "lib"),  # A conda environment.
):
    if os.path.isdir(_folder):
        core.add_cudnn_folder(os.path.abspath(_folder))
