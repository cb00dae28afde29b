"""The project's tasks. `invoke --list` shows them."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "ci"))

from cudnn_matrix.tasks import collection

namespace = collection
