import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import fakes
import pytest
import trees
from registry import Registry

from cudnn_matrix.release.blame import tracing
from cudnn_matrix.sdk.store import Store

ROOT = Path(__file__).resolve().parents[2]


def pytest_configure(config):
    """Where no bytecode may be written, each of a thousand children would compile its imports."""
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = folder.name
        sys.dont_write_bytecode = False


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """An empty store and no GPU. The spaces are on purpose."""
    for name in ("CUDNN_ROOT", "CONDA_PREFIX", "CMAKE_PREFIX_PATH", "NOX_SCRIPT_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDNN_MATRIX_HOME", str(tmp_path / "the store"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fakes.write(tmp_path / "driver", fakes.no_driver())))
    folder = tmp_path / "a project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """Points pip and rattler at a server of our own, as a user with a mirror would."""
    with Registry(tmp_path / "registry") as server:
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        server.add_tools()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_send_wheel.set()
        server.shutdown()


@pytest.fixture
def sample(scratch):
    shutil.copytree(ROOT / "tests/matrix/sample", scratch, dirs_exist_ok=True)
    shutil.copy(ROOT / "ci/cudnn_matrix/data/noxfile.py.txt", scratch / "noxfile.py")
    fakes.write(scratch, {"cmake/FindCUDNN.cmake": (ROOT / "cmake/FindCUDNN.cmake").read_text()})
    return scratch


@pytest.fixture
def nvcc(tmp_path, monkeypatch):
    path = fakes.write(tmp_path / "cuda", {"bin/nvcc": fakes.NVCC}) / "bin/nvcc"
    monkeypatch.setenv("CUDACXX", str(path))
    return path


@pytest.fixture
def stand_in(tmp_path, nvcc):
    """A cuDNN 9.10.2 in "../an sdk", and a CUDA 12.9 on the machine."""
    fakes.write(nvcc.parents[1], {"include/nvrtc.h": ""})
    return fakes.write(tmp_path / "an sdk", fakes.cudnn("9.10.2"))


@pytest.fixture(scope="session")
def built_tracer(tmp_path_factory):
    return tracing.libraries(Store(tmp_path_factory.mktemp("tracer")))


@pytest.fixture
def tracer(built_tracer, monkeypatch):
    """Spares a test the building of the tracer, and the fetching of CUPTI."""
    shutil.copytree(built_tracer, Store().toolkits / built_tracer.name)
    monkeypatch.setenv("CUDNN_MATRIX_CUPTI", "absent")


@pytest.fixture
def sides(tmp_path, tracer):
    """The flags for two stand-in cuDNNs, 9.1.0 and 9.2.0."""
    for name, version in (("old sdk", "9.1.0"), ("new sdk", "9.2.0")):
        fakes.write(tmp_path / name, fakes.cudnn(version))
    return ["--cudnn", "../old sdk", "--cudnn", "../new sdk"]


@pytest.fixture
def stored(scratch):
    """Reads the results that a task left."""
    return lambda task: json.loads((scratch / "build/results" / task / "results.json").read_text())


@pytest.fixture
def invoke_command():
    return [sys.executable, "-m", "invoke", "--search-root", str(ROOT)]


@pytest.fixture
def invoke(invoke_command):
    """Runs a task, and checks its exit status and that it gave no traceback."""

    def run(*arguments, status=0, **options):
        command = [*invoke_command, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def scanned(scratch):
    """Scans some files, or the text of one in C++, against a stand-in for a release."""
    return lambda files, version="9.0.0": trees.scanned(scratch, files, version)
