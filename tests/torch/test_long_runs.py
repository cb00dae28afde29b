"""Training for many steps."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

STEPS = 2000


@pytest.mark.parametrize(
    ("device", "tf32"), [("cpu", False), ("cuda", False), ("cuda", True)], indirect=["device"]
)
def test_a_new_length_each_step_leaks_nothing_and_seldom_tunes(device, tf32, monkeypatch):
    """With TF32 our own kernels run, and without it cuDNN's come to be picked."""
    # cuBLASLt remembers its choice for 8,192 shapes, in 3 MB, which would still be filling.
    monkeypatch.setenv("CUBLASLT_HEURISTICS_CACHE_CAPACITY", "64")
    script = Path(__file__).with_name("new_lengths.py")
    command = [sys.executable, script, json.dumps([device, tf32, STEPS])]
    found = json.loads(subprocess.check_output(command))
    counts = found["allocations"]
    assert len(counts) == STEPS
    assert found["heap"] < 64 * STEPS
    assert found["objects"] < STEPS / 2
    assert found["gpu"] == 0
    # Tuning runs each candidate many times, and each run takes scratch memory.
    assert max(counts) <= 2 * statistics.median(counts)
