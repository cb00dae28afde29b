# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "cmake", "conan>=2.20", "filelock", "invoke>=3", "jinja2", "msgspec", "ninja",
#   "nox>=2025.2.9", "packaging", "pip>=25.1", "platformdirs", "pyproject-hooks", "pyyaml",
#   "remotezip", "rich", "scipy", "wheel",
# ]
# ///
"""The project's sessions, made from ci/matrix.toml. `nox --list` shows them."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "ci"))

from cudnn_matrix.sessions import Sessions  # noqa: E402

sessions = Sessions(ROOT)
sessions.add_lanes()  # build-cudnn7, build-cudnn8, build-cudnn9, build-cudnn-latest
sessions.add_build()  # build -- --cudnn SPEC
sessions.add_hygiene()
sessions.add_declared()  # tests, lint, bench: the [sessions] tables
