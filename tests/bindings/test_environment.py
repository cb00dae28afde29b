"""The environment variables, each in a child process since they are read once."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from targets import CPU, CUDNN, Target, on

SCRIPT = """
import sys, unspool
from cases import *
from targets import Target
target = Target(sys.argv[1] or None)
for case in (Rnn(), Attention()):
    engine = "cudnn" if target.on_gpu and sys.argv[2:] and isinstance(case, Rnn) else None
    case.train(target, case.upload(target, case.draw(target)), engine=engine)
    print(unspool.last_engine())
"""


def run(target, rnn_on_cudnn=False, **variables):
    return subprocess.run(
        [sys.executable, "-c", SCRIPT, target.engine or "", *["cudnn"] * rnn_on_cudnn],
        cwd=Path(__file__).parent,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )


@on([CPU[1], Target(None)])
def test_a_trace_has_each_call_once_and_no_tuning_trial(target, tmp_path):
    child = run(target, rnn_on_cudnn=True, UNSPOOL_TRACE_DIR=tmp_path / "new folder")
    assert child.returncode == 0, child.stderr
    (file,) = (tmp_path / "new folder").iterdir()
    events = json.loads(file.read_text())["traceEvents"]
    recurrent = ["rnn_forward", "rnn_backward"]
    if target.on_gpu and CUDNN >= (8,):
        recurrent = ["cudnnRNNForward", "cudnnRNNBackwardData_v8", "cudnnRNNBackwardWeights_v8"]
    elif target.on_gpu:
        recurrent = [
            f"cudnnRNN{c}Ex" for c in ("ForwardTraining", "BackwardData", "BackwardWeights")
        ]
    assert [e["name"] for e in events] == [*recurrent, "attention_forward", "attention_backward"]
    assert events[0]["args"]["shape"].startswith("lstm float32 steps=5 batch=3 input=6 hidden=8")
    assert events[0]["args"]["algorithm"] == child.stdout.split()[0].partition(":")[2]
    assert all(event["dur"] > 0 for event in events)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-2 for a, b in pairwise(events))


def test_a_trace_folder_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    assert "which cannot be written to" in run(CPU[1], UNSPOOL_TRACE_DIR=tmp_path / "file").stderr


@on([CPU[1], Target(None)])
def test_the_default_engine_applies_where_it_exists(target):
    expected = ["cudnn:standard", "cuda"] if target.on_gpu else ["cpu", "cpu"]
    assert run(target, UNSPOOL_ENGINE="cudnn:standard").stdout.split() == expected


def test_an_unknown_default_engine_is_an_error():
    assert "UNSPOOL_ENGINE is 'fast', but" in run(CPU[1], UNSPOOL_ENGINE="fast").stderr
