"""What a project's noxfile.py imports."""

from cudnn_matrix.commands.sessions import Sessions

__all__ = ["Sessions"]
