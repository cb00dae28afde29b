"""`doctor` on stand-ins of installs. test_real_loading.py holds it to the real libraries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fakes
import pytest
from environments import cudnn, put_first


def install(root, version, **options):
    return fakes.write(root, cudnn(version, **options)) / "lib"


@pytest.fixture
def doctor(invoke, tmp_path):
    """The report, less what the machine itself may have installed."""

    def run(*arguments, status):
        report = json.loads(invoke("doctor", "--format", "json", *arguments, status=status).stdout)
        return {key: [e for e in report[key] if str(tmp_path) in str(e)] for key in report}

    return run


@pytest.fixture
def venv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return tmp_path / "env/bin/python", next(tmp_path.glob("env/lib/*/site-packages"))


def test_a_sound_install_has_only_its_known_faults(scratch, doctor, monkeypatch):
    put_first(monkeypatch, install(scratch, "9.12.0"))
    report = doctor(status=0)
    assert [each["version"] for each in report["installs"]] == ["9.12.0"]
    assert [each["cause"] for each in report["winners"]] == ["LD_LIBRARY_PATH"]
    assert {each["rule"] for each in report["findings"]} == {"known-fault"}
    assert any("dropout" in each["message"] for each in report["findings"])
    assert all(each["remedy"] for each in report["findings"])


def test_an_older_release_shadows_the_wheel(scratch, doctor, venv, monkeypatch):
    python, packages = venv
    install(packages / "nvidia/cudnn", "9.29.0")
    user = fakes.shared_library("", "user.so", "libcudnn.so.9")
    fakes.write(packages, {"framework/user.so": user})
    monkeypatch.setenv("CONDA_PREFIX", str(install(scratch / "conda", "9.28.0").parent))
    put_first(monkeypatch, install(scratch, "9.27.0"))
    report = doctor("--python", python, status=1)
    assert [(each["origin"], each["version"]) for each in report["installs"]] == [
        ("wheel", "9.29.0"),
        ("conda", "9.28.0"),
        ("LD_LIBRARY_PATH", "9.27.0"),
    ]
    assert report["winners"][-1]["user"] == str(packages / "framework/user.so")
    failures = [each for each in report["findings"] if each["level"] == "error"]
    assert [each["rule"] for each in failures] == ["shadowed", "mixed-libraries"]
    assert all("9.29.0" in each["message"] and "9.27.0" in each["message"] for each in failures)


def test_the_systems_install_is_told_from_the_wheel(scratch, doctor, venv, monkeypatch):
    python, packages = venv
    install(packages / "nvidia/cudnn", "9.29.0")
    entry = f"libcudnn.so.9 (libc6,x86-64) => {install(scratch, '9.28.0')}/libcudnn.so.9"
    fakes.write(scratch, {"bin/ldconfig": f"#!/bin/sh\necho '{entry}'\n"})
    monkeypatch.setenv("PATH", f"{scratch}/bin:{os.environ['PATH']}")
    report = doctor("--python", python, status=0)
    origins = {each["version"]: each["origin"] for each in report["installs"]}
    assert origins == {"9.29.0": "wheel", "9.28.0": "system"}
    assert report["winners"][0]["cause"] == "the loader's cache"
    assert [(each["rule"], each["level"]) for each in report["findings"]] == [
        ("mixed-libraries", "note")
    ]


ABORTS = "__attribute__((constructor)) void f() { __builtin_abort(); }"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("include/cudnn_version.h", lambda: fakes.macros("9.28.0"), "are of 9.28.0"),
        ("lib/libcudnn.so.9", lambda: "not a library", "opening libcudnn.so.9 fails"),
        ("lib/libcudnn_ops.so.9", lambda: fakes.library("9.0.0")[:2000], "libcudnn_ops.so.9 fails"),
        ("lib/libcudnn.so.9", lambda: fakes.no_driver()["libcuda.so.1"], "some other library"),
        ("lib/libcudnn_ops.so.9", lambda: fakes.shared_library(ABORTS, "a"), "Aborted"),
        ("lib/libcudnn.so.9", lambda: fakes.library("9.29.0", "libgone.so.1"), "libgone.so.1"),
    ],
)
def test_a_broken_install_is_explained(scratch, doctor, monkeypatch, name, content, cause):
    put_first(monkeypatch, install(scratch, "9.29.0"))
    fakes.write(scratch, {name: content()})
    (found,) = doctor(status=1)["findings"]
    assert cause in found["message"]
    assert found["remedy"]


def test_a_dangling_link_and_a_part_of_another_release(scratch, doctor, monkeypatch):
    put_first(monkeypatch, install(scratch, "9.29.0", mismatched="adv"))
    (found,) = doctor(status=1)["findings"]
    assert "libcudnn_adv.so.9 is of another release" in found["message"]
    Path("lib/libcudnn_cnn.so.9").unlink()
    Path("lib/libcudnn_cnn.so.9").symlink_to("gone")
    assert "lacks libcudnn_cnn.so.9" in doctor(status=1)["findings"][0]["message"]


@pytest.mark.parametrize(("architecture", "status"), [(60, 1), (90, 0)])
def test_the_gpu_must_suit(scratch, invoke, monkeypatch, architecture, status):
    put_first(monkeypatch, fakes.write(install(scratch, "9.29.0"), fakes.driver(architecture)))
    assert ("but Fake is sm_60" in invoke("doctor", status=status).stdout) == bool(status)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--python", "nowhere"], "is no program"),
        (["--python", "true"], "is not a Python interpreter"),
        (["--binary", os.path.realpath(sys.executable)], "does not link cuDNN"),
    ],
)
def test_a_usage_error(invoke, arguments, cause):
    assert cause in invoke("doctor", *arguments, status=2).stderr
