"""unspool for Python, by each route, in a new environment."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT

LSTM = """
import numpy as np, unspool
gates = np.array([[0.1], [0.2], [0.3], [0.4]])
y, _ = unspool.lstm(np.ones((1, 1, 1)), {"weight_ih_l0": gates, "weight_hh_l0": 0 * gates})
i, _, _, o = 1 / (1 + np.exp(-gates))
np.testing.assert_allclose(y.ravel(), o * np.tanh(i * np.tanh(0.3)))
q = np.ones((1, 1, 64, 64))
np.testing.assert_allclose(unspool.attention(q, q, q), q)
"""


@pytest.fixture
def without_cuda(user):
    """Hides the machine's nvcc, if it has one."""
    user.variables["CUDACXX"] = str(user.folder / "absent")


@pytest.fixture
def lane_wheel():
    if "CUDNN_MATRIX_CUDNN_VERSION" not in os.environ:
        pytest.skip("no lane with a cuDNN was built: run `nox -s packages`")
    (wheel,) = Path(os.environ["CUDNN_MATRIX_BUILD"]).parent.glob("dist/*.whl")
    return wheel


@pytest.mark.usefixtures("without_cuda")
@pytest.mark.parametrize("route", ["sdist", "git"])
def test_without_cuda_the_build_is_for_the_cpu_and_says_so(user, route):
    repository = user.clone()
    source = f"git+{repository.as_uri()}"
    if route == "sdist":
        (source,) = user.build(repository, "--sdist").iterdir()
    user.activate()
    assert "building for the CPU only" in user.install("--verbose", source)
    shutil.rmtree(repository)
    user.run("python", "-c", LSTM)
    assert "CUDA built    none" in user.run("python", "-m", "unspool")


@pytest.mark.usefixtures("without_cuda")
def test_asking_for_cuda_where_there_is_none(user):
    user.activate()
    said = user.install("--config-settings=cmake.define.UNSPOOL_CUDA=ON", ROOT, passes=False)
    assert "UNSPOOL_CUDA is ON, but no CUDA compiler was found" in said


def test_a_lanes_wheel_holds_one_library_and_no_path_of_ours(lane_wheel):
    store = Path(os.environ["CUDNN_MATRIX_CUDNN_LIBDIR"].partition("/entries/")[0])
    with zipfile.ZipFile(lane_wheel) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    assert [name.partition(".")[0] for name in files if ".so" in name] == ["unspool/_core"]
    for folder in (ROOT, store):
        assert [name for name in files if bytes(folder) + b"/" in files[name]] == []


@pytest.mark.parametrize("repaired", [False, True], ids=["as built", "after auditwheel"])
def test_a_lanes_wheel_finds_the_cudnn_of_its_extra(user, lane_wheel, repaired):
    version = os.environ["CUDNN_MATRIX_CUDNN_VERSION"]
    assert f"+cudnn{version}.cu" in lane_wheel.name
    if repaired:
        user.variables["PATH"] += os.pathsep + str(Path(shutil.which("patchelf")).parent)
        user.run(sys.executable, "-m", "auditwheel", "repair", lane_wheel)
        (lane_wheel,) = user.folder.glob("wheelhouse/*manylinux*.whl")
        with zipfile.ZipFile(lane_wheel) as wheel:
            added = [Path(name).name for name in wheel.namelist() if ".libs/lib" in name]
        assert [name.partition("-")[0] for name in added] == ["libgomp"]
    user.activate()
    user.install(f"{lane_wheel}[cudnn]")
    user.run("python", "-c", LSTM)
    cudnn = json.loads(user.run("python", "-m", "unspool", "--json"))["cudnn"]
    assert cudnn["loaded"] == version
    assert Path(cudnn["library"]).is_relative_to(user.folder / "venv")
