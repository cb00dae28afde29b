import json
import subprocess
import sys
from importlib import metadata, resources

import pytest

import unspool


def run_module(*arguments):
    command = [sys.executable, "-m", "unspool", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_each_engine_is_ready_or_says_why_not():
    info = unspool.info()
    assert list(info.engines) == ["cpu", "cuda", "cudnn"]
    assert info.engines["cpu"] is None
    printed = run_module()
    if not info.gpus:
        assert f"engine cuda   cannot run: {info.engines['cuda']}" in printed
        assert info.engines["cudnn"]
    assert f"cuDNN built   {info.cudnn.built or 'none'}" in printed
    assert json.loads(run_module("--json"))["cudnn"]["loaded"] == info.cudnn.loaded


def test_requiring_cudnn_fails_with_the_reason(monkeypatch, tmp_path):
    if unspool.info().cudnn.loaded:
        run_module("--require-cudnn")
    monkeypatch.setenv("UNSPOOL_CUDNN_DIR", str(tmp_path))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_module("--require-cudnn")
    reason = "UNSPOOL_CUDNN_DIR" if unspool.info().cudnn.built else "this build has no cuDNN"
    assert failure.value.returncode == 1
    assert reason in failure.value.stderr


def test_the_package_is_typed_and_knows_its_version():
    assert (resources.files("unspool") / "py.typed").is_file()
    assert (resources.files("unspool") / "_core.pyi").is_file()
    assert metadata.version("unspool").partition("+")[0] == unspool.__version__
