"""The project's tasks. `invoke --list` shows them."""

import sys
from pathlib import Path

from invoke.main import program

sys.path.insert(0, str(Path(__file__).resolve().parent / "ci"))

from cudnn_matrix.cli import mend
from cudnn_matrix.tasks import collection

mend(program)
namespace = collection
