"""This project's `host` workload, on the CPU, with delays planted in the library's calls."""

import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLANTED = """
import os, runpy, sys, time, unspool

def delay(name, seconds, once):
    function = getattr(unspool, name)
    def late(*arguments, **options):
        time.sleep(seconds)
        setattr(unspool, name, function if once else late)
        return function(*arguments, **options)
    setattr(unspool, name, late)

if "PLANTED" in os.environ:
    delay("lstm_backward", 0.001, once=False)
    delay("attention", 0.5, once=True)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_a_delay_in_every_call_and_one_in_the_first_both_fail(invoke, sides, stored, monkeypatch):
    pytest.importorskip("unspool")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # The workload keeps to one core at a time.
    table = tomllib.loads((ROOT / "ci/matrix.toml").read_text())["release"]["workloads"]["host"]
    options = ["--pattern", table["pattern"], "--threshold", table["threshold"], "--budget=1"]
    command = [sys.executable, "-c", PLANTED, table["run"][1].format(root=ROOT), "cpu"]
    invoke(
        "compare", *sides[:2] * 2, *options, "--candidate-env=PLANTED=1", "--", *command, status=1
    )
    (comparison,) = stored("compare")["comparisons"]
    slower = {ratio["name"] for ratio in comparison["ratios"] if ratio["verdict"] == "slower"}
    assert slower >= {"small call, lstm training", "first call, attention"}
