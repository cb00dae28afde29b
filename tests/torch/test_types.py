"""The linters' environment has no PyTorch, so what imports it is type-checked here."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def test_strict_mypy_accepts_the_source():
    pytest.importorskip("mypy", reason="mypy is not in this environment")
    files = [*ROOT.glob("python/unspool/torch/*.py"), *ROOT.glob("examples/*.py")]
    files.remove(ROOT / "examples/ppo_jax.py")
    command = [sys.executable, "-m", "mypy", "--config-file=ci/mypy.ini", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
