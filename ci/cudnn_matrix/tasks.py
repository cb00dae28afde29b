"""What a project's tasks.py imports."""

from cudnn_matrix.commands.invoke_tasks import collection

__all__ = ["collection"]
