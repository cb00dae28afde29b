"""`cudnn-matrix diff --layers` on real PyTorch. The rest of `diff` is tested in tests/matrix."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

MODEL = Path(__file__).with_name("plain_model.py")
RECORDER = Path(__file__).parents[2] / "ci/cudnn_matrix/release/recorder"
AWKWARD = """
import random, runpy, sys, numpy, torch
assert hidden, "the sitecustomize that ours hides must run too"
assert (torch.initial_seed(), random.random()) == (7, random.Random(7).random())
assert numpy.random.rand() == numpy.random.RandomState(7).rand()
runpy.run_path(sys.argv.pop(1))
torch.nn.Identity()(torch.ones(1000, 1000, dtype=torch.bfloat16))
torch.nn.Identity()(torch.ones(3, device="meta"))
torch.nn.Identity()(torch.eye(3).to_sparse())
torch.vmap(torch.nn.ReLU())(torch.ones(2, 2))
for _ in range(3000):
    torch.nn.Tanh()(torch.ones(1))
"""


def test_the_recorder_names_layers_in_order_and_keeps_its_bounds(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.hidden = True")
    search = os.pathsep.join([str(RECORDER), str(tmp_path)])
    variables = {"PYTHONPATH": search, "CUDNN_MATRIX_SEED": "7", "CUDA_VISIBLE_DEVICES": ""}
    variables["CUDNN_MATRIX_OUTPUT"] = str(tmp_path)
    command = [sys.executable, "-c", AWKWARD, MODEL, "4"]
    subprocess.run(command, env=os.environ | variables, check=True)
    recorded = {}
    for file in sorted(tmp_path.rglob("*.safetensors")):
        content = file.read_bytes()
        recorded |= json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    names = list(recorded)
    assert names[:2] == ["Net.norm (GroupNorm)", "Net.conv (Conv2d)"]
    assert recorded["Net.lstm (LSTM), output [1][0]"]["shape"] == [1, 4, 128]
    assert [each for each in names if "Net," in each] == ["Net, call 2", "Net, call 4"]
    assert recorded["Identity, sampled"]["shape"] == [32259]
    assert len(names) == 2000


@pytest.fixture
def diff(tmp_path):
    """Between the machine's two cuDNNs."""
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    if not shutil.which("cudnn-matrix"):
        pytest.skip("cudnn-matrix is not on PATH")
    if subprocess.run(["cudnn-matrix", "env", "--cudnn=system"], capture_output=True).returncode:
        pytest.skip("the system has no cuDNN")

    def run(steps, *options):
        sides = ["--cudnn=system", "--cudnn=pip", "--layers", "--jobs=5", f"--output={tmp_path}"]
        command = ["cudnn-matrix", "diff", *sides, *options, "--", sys.executable, MODEL, steps]
        variables = os.environ | {"PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK": "1"}
        # The suite itself may run under a preloaded cuDNN, which each side would take for its own.
        variables.pop("LD_PRELOAD", None)
        search = variables.get("PYTHONPATH", "").split(os.pathsep)
        kept = (each for each in search if not Path(each, "nvidia/cudnn/lib").exists())
        variables["PYTHONPATH"] = os.pathsep.join(kept)
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True)
        return done.returncode, done.stdout

    return run


@pytest.mark.parametrize(("steps", "finding"), [("0", "same bits"), ("7", "within noise")])
def test_an_unchanged_model_passes(diff, steps, finding):
    status, said = diff(steps)
    assert (status, finding in said) == (0, True), said


def test_tf32_on_one_side_fails_at_the_first_convolution(diff):
    status, said = diff("0", "--baseline-env=NVIDIA_TF32_OVERRIDE=0")
    assert status == 1
    assert "Net.conv (Conv2d), sampled: the first layer that diverges" in said
