import json
import os
import resource
import signal
import subprocess
import sys

import fakes
import pytest

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk import pypi
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.console import download_progress

ENTRY = "cudnn-9.0.0.312-cuda12"
LANES = 'format = 1\n[lanes]\nnine = { cudnn = "9.0.0.312", cuda = 12 }\n'


@pytest.fixture
def locked(scratch, registry, invoke):
    """A project with one lane, locked. Returns that lane's wheel in the registry."""
    wheel = registry.add_cudnn("9.0.0.312")
    fakes.write(scratch, {"ci/matrix.toml": LANES})
    invoke("sdk.lock")
    registry.requests.clear()
    registry.wheel_asked.clear()
    return wheel


def leftovers():
    return list((Store().home / "partial").glob("*"))


def test_a_full_store_needs_no_network(locked, registry, invoke):
    assert "nine: cuDNN 9.0.0 in" in invoke("sdk.fetch").stdout
    assert set(Store().entries()) == {ENTRY, "toolchain-cuda12", "libraries-cuda12", "ccache"}
    registry.requests.clear()
    invoke("sdk.fetch", "--cudnn", "nine", "--cudnn", "9.0", "--cudnn", "9.0.0")
    assert registry.requests == []


def test_the_lock_has_hashes_and_no_address(locked, scratch):
    text = (scratch / "ci/sdk-lock.json").read_text()
    assert "127.0.0.1" not in text
    assert len(json.loads(text)["entries"][ENTRY][0]["sha256"]) == 64


def test_a_lane_that_is_not_locked_is_refused(scratch, registry, invoke):
    fakes.write(scratch, {"ci/matrix.toml": LANES})
    assert "invoke sdk.lock" in invoke("sdk.fetch", status=2).stderr


def test_a_wrong_hash_stores_nothing(locked, invoke):
    good = locked.read_bytes()
    locked.write_bytes(good + b"\0")
    assert "sha256" in invoke("sdk.fetch", status=2).stderr
    assert (Store().entries(), leftovers()) == ({}, [])
    locked.write_bytes(good)
    invoke("sdk.fetch")


def test_a_changed_pin_is_checked_against_a_full_store(locked, scratch, invoke):
    invoke("sdk.fetch")
    path = scratch / "ci/sdk-lock.json"
    lock = json.loads(path.read_text())
    lock["entries"]["ccache"][0]["sha256"] = "0" * 64
    path.write_text(json.dumps(lock))
    assert "0" * 64 in invoke("sdk.fetch", status=2).stderr
    assert "ccache" in Store().entries()


@pytest.mark.parametrize("spec", ["9.1", "8.0"])
def test_a_write_that_fails_leaves_the_store_usable(registry, invoke, spec):
    padding = {"padding": os.urandom(2 << 20)}
    registry.add_wheel("nvidia-cudnn-cu12", "9.1.0.70", fakes.cudnn("9.1.0") | padding)
    registry.add_conda("cudnn", "8.0.5.39", fakes.cudnn("8.0.5") | padding, ["cudatoolkit 11.*"])

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    failed = invoke("sdk.fetch", "--cudnn", spec, status=2, preexec_fn=limit_file_size)
    assert "File too large" in failed.stderr
    assert (Store().entries(), leftovers()) == ({}, [])
    invoke("sdk.fetch", "--cudnn", spec)


def test_a_killed_fetch_leaves_the_store_usable(locked, registry, invoke, invoke_command):
    registry.may_send_wheel.clear()
    with subprocess.Popen([*invoke_command, "sdk.fetch"], start_new_session=True) as fetch:
        assert registry.wheel_asked.wait(120)
        os.killpg(fetch.pid, signal.SIGKILL)
    assert Store().entries() == {}
    assert leftovers()
    registry.may_send_wheel.set()
    invoke("sdk.fetch")
    assert ENTRY in Store().entries()
    assert not leftovers()


def test_two_fetches_at_once_download_once(locked, registry, invoke_command):
    registry.may_send_wheel.clear()
    command = [*invoke_command, "sdk.fetch"]
    with subprocess.Popen(command) as first:
        assert registry.wheel_asked.wait(120)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as second:
            said = second.stderr.readline()
            registry.may_send_wheel.set()
            second.communicate()
    assert "waiting for another process" in said
    assert (first.returncode, second.returncode) == (0, 0)
    assert sum(path.endswith(".whl") for path in registry.requests) == 1


def test_an_entry_that_lost_a_file_is_fetched_again(locked, invoke):
    invoke("sdk.fetch")
    library = Store().path(ENTRY) / "nvidia/cudnn/lib/libcudnn.so.9"
    library.write_bytes(b"")
    invoke("sdk.fetch")
    assert library.read_bytes() == fakes.library("9.0.0.312")


def test_list_and_prune(locked, registry, invoke):
    registry.add_cudnn("9.10.2.21")
    registry.add_cudnn("9.9.0.52")
    registry.add_conda("cudnn", "7.3.1.20", {}, ["cudatoolkit 9.2.*"])
    invoke("sdk.fetch", "--cudnn", "nine", "--cudnn", "9")
    invoke("sdk.fetch", "--cudnn", "9.9")
    rows = [line.split() for line in invoke("sdk.list").stdout.splitlines()[1:-1]]
    assert rows == [
        ["9.0.0.312", "12", "pypi", "nine", "0", "MB"],
        ["9.9.0.52", "12", "pypi", "0", "MB"],
        ["9.10.2.21", "12", "pypi"],
    ]
    invoke("sdk.prune")
    assert set(Store().entries()) == {ENTRY, "toolchain-cuda12", "libraries-cuda12", "ccache"}
    invoke("sdk.prune", "--all")
    assert Store().entries() == {}


def test_a_release_that_does_not_exist_names_the_nearest(registry, invoke):
    for version in ("9.1.0.70", "9.8.0.87", "9.9.0.52", "9.10.2.21"):
        registry.add_cudnn(version)
    failed = invoke("sdk.fetch", "--cudnn", "9.9.7", status=2)
    assert "no cuDNN 9.9.7 in either registry. Nearest: 9.8.0, 9.9.0, 9.10.2" in failed.stderr


def test_a_silent_registry_is_not_taken_for_a_missing_release(registry, invoke):
    failed = invoke("sdk.fetch", "--cudnn", "9.1", status=2)
    assert "pip's index lists no cuDNN" in failed.stderr
    assert "the registries that answered" in failed.stderr


def test_a_conda_metapackage_brings_its_parts(registry, invoke):
    files = fakes.cudnn("9.17.0")
    registry.add_conda(
        "libcudnn", "9.17.0.29", {"lib/libcudnn.so.9": files.pop("lib/libcudnn.so.9")}
    )
    registry.add_conda("libcudnn-dev", "9.17.0.29", files, ["libcudnn 9.17.0.29 0"])
    depends = ["cuda-version >=12,<13.0a0", "libcudnn-dev 9.17.0.29 0"]
    registry.add_conda("cudnn", "9.17.0.29", {}, depends)
    assert "cuDNN 9.17.0" in invoke("sdk.fetch", "--cudnn", "9.17").stdout


@pytest.mark.parametrize("needs", [None, "libcublas-not-installed.so.12"])
def test_cublas_is_fetched_only_for_a_cudnn_that_links_to_it(scratch, registry, needs):
    registry.add_cudnn("8.9.7.29", needs=needs)
    sdk = Provider(Project.at(scratch)).sdk("8.9")
    assert any((folder / "libcublas.so.12").exists() for folder in sdk.lib_dirs) == bool(needs)
    assert sdk.lib_dirs[0] == sdk.cudnn.lib_dir


def test_pip_reports_its_progress(registry, tmp_path):
    wheel = registry.add_wheel("nvidia-cudnn-cu12", "9.1.0.70", {"padding": os.urandom(2 << 20)})
    seen = []
    pypi.download(pypi.cudnn_wheel(12, "9.1.0.70"), tmp_path, lambda *pair: seen.append(pair))
    assert seen[-1] == (wheel.stat().st_size,) * 2


def test_a_log_gets_a_line_for_each_quarter(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    with download_progress("cudnn") as on_progress:
        for megabytes in range(401):
            on_progress(megabytes * 10**6, 400 * 10**6)
    shown = [line.split()[1] for line in capsys.readouterr().err.splitlines()[1:]]
    assert shown == ["25%", "50%", "75%", "100%"]


def test_nothing_heavy_is_imported_for_a_host_with_no_network():
    code = "import sys, cudnn_matrix.sessions, cudnn_matrix.cli; print('rattler' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_nvrtc_gets_the_name_that_old_wheels_open_it_by(registry, tmp_path):
    wheel = registry.add_wheel("nvrtc", "11.8", {"nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2": "it"})
    pypi.unpack(wheel, tmp_path)
    assert (tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so").read_text() == "it"
