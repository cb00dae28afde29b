"""Each library gets its own kind of array back.

PyTorch and JAX run in a child process, since they may bring a cuDNN of their own.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import targets


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_framework(framework, device, monkeypatch):
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"{framework} is not in this environment")
    if device == "gpu":
        targets.require("cudnn")
        if targets.INFO.cudnn.stand_in:
            pytest.skip("cuDNN is a stand-in")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    script = Path(__file__).with_name("framework_checks.py")
    child = subprocess.run(
        [sys.executable, script, framework, device], capture_output=True, text=True, check=False
    )
    if child.returncode == 77:
        pytest.skip(f"this {framework} has no GPU support")
    assert child.returncode == 0, child.stdout + child.stderr


def test_importing_needs_no_framework_and_starts_no_cuda():
    script = """
import sys, numpy, unspool
unspool.attention(*numpy.ones((3, 1, 1, 2, 2)))
assert not {"torch", "cupy", "jax"} & sys.modules.keys()
maps = open("/proc/self/maps").read()
assert "libcudnn" not in maps and "libcuda.so" not in maps
"""
    subprocess.run([sys.executable, "-c", script], check=True)
