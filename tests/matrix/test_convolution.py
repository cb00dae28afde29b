"""tests/convolution takes up the tool, and gets a release test on real SDKs."""

import shutil
from pathlib import Path

import pytest

from cudnn_matrix.sdk.store import Store

STORE = Store().home


@pytest.mark.slow
def test_the_release_test_of_an_adopting_project(scratch, invoke, stored, monkeypatch):
    monkeypatch.setenv("CUDNN_MATRIX_HOME", str(STORE))
    shutil.copytree(Path(__file__).parents[1] / "convolution", scratch, dirs_exist_ok=True)
    invoke("init")
    invoke("release-test", "--cudnn", "cudnn7", "--cudnn", "cudnn9", "--cudnn", "cudnn-latest")
    results = stored("release-test")
    reached = {lane["cudnn"]: lane["evidence"] for lane in results["lanes"]}
    assert reached == dict.fromkeys(("7.6.5", "9.0.0", "9.29.0"), "loaded")
    grid = {(each["build"], each["runtime"]): each["outcome"] for each in results["grid"]}
    assert (grid["cudnn9", "cudnn-latest"], grid["cudnn-latest", "cudnn9"]) == ("works", "refuses")
    assert [each["test"] for each in results["flakes"]] == ["shapes"]
