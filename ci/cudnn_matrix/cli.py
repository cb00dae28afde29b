"""The entry point of `cudnn-matrix`."""

from cudnn_matrix.commands.cli import main, mend

__all__ = ["main", "mend"]
